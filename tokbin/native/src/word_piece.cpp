// BertNormalizer, BertPreTokenizer and WordPiece.
#include "nfc.h"
#include "word_traits.h"
#include "words.h"

namespace tokbin {
namespace {

class WordPiece final : public WordModel {
 public:
  WordPiece(WordTokens tokens, WordPieceOptions options)
      : options_(std::move(options)), trie_(tokens.texts), ids_(std::move(tokens.ids)), unknown_id_(tokens.unknown_id) {
    const auto* prefix = reinterpret_cast<const uint8_t*>(options_.prefix.data());
    after_prefix_ = trie_.walk(prefix, prefix + options_.prefix.size());
    cuts_at_punctuation = true;
    cuts_at_han = options_.spaces_han;
    most_ids_a_byte = 2;  // no character decomposes into more
  }

  bool encode(Word word, WordScratch& scratch) const override {
    normalize(word, scratch.codes);
    scratch.piece.clear();
    size_t characters = 0;
    const auto end_piece = [&] {
      if (characters) match(characters, scratch);
      scratch.piece.clear();
      characters = 0;
    };
    for (const uint32_t code : scratch.codes) {
      const uint16_t traits = traits_.of(code);
      if (traits & (kPartsWords | kPunctuation)) end_piece();
      if (traits & kPartsWords) continue;
      append_utf8(code, scratch.piece);
      ++characters;
      if (traits & kPunctuation) end_piece();
    }
    end_piece();
    return true;
  }

 private:
  void normalize(Word word, std::vector<uint32_t>& codes) const {
    codes.clear();
    uint32_t all_bits = 0;
    for (const uint8_t* at = word.begin; at < word.end; at += char_size(*at)) {
      const uint32_t code = code_point(at);
      const uint16_t traits = traits_.of(code);
      if (options_.cleans && traits & kUnclean) continue;
      all_bits |= code;
      const bool is_spaced = options_.spaces_han && traits & kHan;
      if (is_spaced) codes.push_back(' ');
      if (options_.strips_accents && code >= 0x80) {
        decompose(code, codes);
      } else if (options_.lowers && code == 0x130) {
        codes.insert(codes.end(), {'i', 0x307});
      } else {
        codes.push_back(code);
      }
      if (is_spaced) codes.push_back(' ');
    }
    if (options_.strips_accents && all_bits >= 0x80) strip_accents(codes);
    if (options_.lowers) {
      for (uint32_t& code : codes) code = traits_.lower(code);
    }
  }

  void decompose(uint32_t code, std::vector<uint32_t>& codes) const {
    const uint32_t syllable = code - 0xAC00;  // Hangul's parts are worked out
    if (syllable >= 19 * 21 * 28) return nfc_.decompose(code, codes);
    codes.push_back(0x1100 + syllable / (21 * 28));
    codes.push_back(0x1161 + syllable / 28 % 21);
    if (syllable % 28) codes.push_back(0x11A7 + syllable % 28);
  }

  // A few marks are no accents and stay, so NFD's order of marks matters.
  void strip_accents(std::vector<uint32_t>& codes) const {
    const auto rank = [&](uint32_t code) { return nfc_.traits(code) & kMarkRank; };
    for (auto first = codes.begin(); (first = std::find_if(first, codes.end(), rank)) != codes.end();) {
      const auto last = std::find_if_not(first, codes.end(), rank);
      if (last - first > 1) std::stable_sort(first, last, [&](uint32_t a, uint32_t b) { return rank(a) < rank(b); });
      first = last;
    }
    const auto is_accent = [&](uint32_t code) { return traits_.of(code) & kAccent; };
    codes.erase(std::remove_if(codes.begin(), codes.end(), is_accent), codes.end());
  }

  // The longest token first. If any part has none, the whole piece is unknown.
  void match(size_t characters, WordScratch& scratch) const {
    if (characters > options_.longest_word) return scratch.ids.push_back(unknown_id_);
    const size_t before = scratch.ids.size();
    const uint8_t *done = scratch.piece.data(), *end = done + scratch.piece.size();
    for (uint32_t node = Trie::kRoot; done < end; node = after_prefix_) {
      uint32_t token = Trie::kNone;
      for (const uint8_t* at = done; node != Trie::kNone && at < end && trie_.step(node, *at++);) {
        if (trie_.key(node) == Trie::kNone) continue;
        token = trie_.key(node);
        done = at;
      }
      if (token == Trie::kNone) {
        scratch.ids.resize(before);
        return scratch.ids.push_back(unknown_id_);
      }
      scratch.ids.push_back(ids_[token]);
    }
  }

  const WordTraits& traits_ = WordTraits::get();
  const NfcTables& nfc_ = NfcTables::get();
  WordPieceOptions options_;
  Trie trie_;
  std::vector<uint32_t> ids_;
  uint32_t unknown_id_, after_prefix_;
};

}  // namespace

std::unique_ptr<WordModel> make_word_piece(WordTokens tokens, WordPieceOptions options) {
  return std::make_unique<WordPiece>(std::move(tokens), std::move(options));
}

}  // namespace tokbin
