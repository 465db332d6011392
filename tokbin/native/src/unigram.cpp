// SentencePiece's character map, WhitespaceSplit, Metaspace and Unigram.
#include <cstdio>

#include "graphemes.h"
#include "words.h"

namespace tokbin {
namespace {

using Text = const uint8_t*;
constexpr uint32_t kSpaceMark = 0x2581;
constexpr uint8_t kSpaceMarkBytes[] = {0xE2, 0x96, 0x81};

class Unigram final : public WordModel {
 public:
  Unigram(const WordTokens& tokens, UnigramOptions options)
      : trie_(tokens.texts),
        map_(options.replaced),
        scores_(std::move(options.scores)),
        replacements_(std::move(options.replacements)),
        unknown_id_(tokens.unknown_id),
        unknown_score_(*std::min_element(scores_.begin(), scores_.end()) - 10) {
    byte_ids_.fill(Trie::kNone);
    for (unsigned byte = 0; options.falls_back_on_bytes && byte < byte_ids_.size(); ++byte) {
      char name[16];
      const int size = std::snprintf(name, sizeof name, "<0x%02X>", byte);
      byte_ids_[byte] = id_of(reinterpret_cast<Text>(name), reinterpret_cast<Text>(name) + size);
    }

    // Each character gives an id at most, or each byte with the fallback. White space brings a mark.
    const size_t mark_ids = options.falls_back_on_bytes ? sizeof kSpaceMarkBytes : 1;
    size_t most = mark_ids;
    for (size_t number = 0; number < replacements_.size(); ++number) {
      size_t ids = 0;
      for (const char each : replacements_[number]) {
        const auto byte = static_cast<uint8_t>(each);
        ids += byte <= ' ' ? mark_ids : options.falls_back_on_bytes || !is_tail(byte) ? 1 : 0;
      }
      const size_t size = std::max<size_t>(options.replaced[number].size(), 1);
      most = std::max(most, (ids + size - 1) / size);
    }
    most_ids_a_byte = most + 2 * mark_ids;
  }

  bool encode(Word word, WordScratch& scratch) const override {
    const bool joins_space = traits_.of(code_point(word.begin)) & kJoinsPrevious;
    normalize(word, joins_space && word.follows_space, scratch.text);
    Text start = scratch.text.data(), end = start + scratch.text.size();
    bool is_marked = false;
    for (Text at = start; at < end; at += char_size(*at)) {
      const uint32_t code = code_point(at);
      if (code != kSpaceMark && !(traits_.of(code) & kPartsWords)) continue;
      if (is_marked || start < at) encode_piece(start, at, scratch);
      is_marked = code == kSpaceMark;
      start = at + char_size(*at);
    }
    if (is_marked || start < end) encode_piece(start, end, scratch);
    return !joins_space;
  }

 private:
  // The reference tries a cluster of under 6 bytes as a whole, and otherwise each of its characters.
  void normalize(Word word, bool joins_space, std::vector<uint8_t>& out) const {
    out.clear();
    for (Text at = word.begin; at < word.end; joins_space = false) {
      const Text second = at + char_size(*at);
      const Text end = joins_space                           ? cluster_end(traits_, ' ', at, word.end)
                       : *at < 0x80 && is_ascii(second, word) ? second
                                                              : cluster_end(traits_, code_point(at), second, word.end);
      if (!joins_space && end != second && end - at < 6 && replace(at, end, out)) at = end;
      while (at < end) {
        const Text next = at + char_size(*at);
        if (replace(at, next, out)) at = next;
        while (at < next) out.push_back(*at++);
      }
    }
  }

  static bool is_ascii(Text at, Word word) { return at == word.end || *at < 0x80; }

  // The shortest key that the text starts with stands for all of it.
  bool replace(Text at, Text end, std::vector<uint8_t>& out) const {
    for (uint32_t node = Trie::kRoot; at < end && map_.step(node, *at); ++at) {
      if (map_.key(node) == Trie::kNone) continue;
      const std::string& replacement = replacements_[map_.key(node)];
      out.insert(out.end(), replacement.begin(), replacement.end());
      return true;
    }
    return false;
  }

  // Encodes a mark and the text.
  void encode_piece(Text begin, Text end, WordScratch& scratch) const {
    scratch.piece.assign(std::begin(kSpaceMarkBytes), std::end(kSpaceMarkBytes));
    scratch.piece.insert(scratch.piece.end(), begin, end);
    find_paths(scratch.piece, scratch.paths);

    std::vector<uint32_t>& ids = scratch.ids;
    const auto before = static_cast<ptrdiff_t>(ids.size());
    for (size_t at = scratch.piece.size(); at > 0;) {
      const size_t last = at;
      while (at > 0 && scratch.paths[at].id == unknown_id_) at -= scratch.paths[at].size;
      if (at < last) {
        add_unknown(scratch.piece.data() + at, scratch.piece.data() + last, ids);
      } else {
        ids.push_back(scratch.paths[at].id);
        at -= scratch.paths[at].size;
      }
    }
    std::reverse(ids.begin() + before, ids.end());
  }

  // Viterbi. Of paths that tie, the one whose last token starts first wins.
  void find_paths(const std::vector<uint8_t>& piece, std::vector<WordScratch::Path>& paths) const {
    const size_t size = piece.size();
    paths.assign(size + 1, {});
    for (size_t start = 0; start < size; start += char_size(piece[start])) {
      const double so_far = paths[start].score;
      const auto offer = [&](size_t end, uint32_t id, double score) {
        WordScratch::Path& path = paths[end];
        if (path.size == 0 || score + so_far > path.score) path = {score + so_far, static_cast<uint32_t>(end - start), id};
      };
      const size_t next = start + char_size(piece[start]);
      bool is_known = false;
      uint32_t node = Trie::kRoot;
      for (size_t at = start; at < size && trie_.step(node, piece[at++]);) {
        const uint32_t id = trie_.key(node);
        if (id == Trie::kNone) continue;
        offer(at, id, scores_[id]);
        is_known |= at == next;
      }
      if (!is_known) offer(next, unknown_id_, unknown_score_);
    }
  }

  // Backwards. The reference fuses unknown neighbours and looks their text up again.
  void add_unknown(Text begin, Text end, std::vector<uint32_t>& ids) const {
    if (const uint32_t id = id_of(begin, end); id != Trie::kNone) return ids.push_back(id);
    if (std::any_of(begin, end, [&](uint8_t byte) { return byte_ids_[byte] == Trie::kNone; })) {
      return ids.push_back(unknown_id_);
    }
    while (end > begin) ids.push_back(byte_ids_[*--end]);
  }

  uint32_t id_of(Text begin, Text end) const { return trie_.key(trie_.walk(begin, end)); }

  const WordTraits& traits_ = WordTraits::get();
  Trie trie_, map_;
  std::vector<double> scores_;
  std::vector<std::string> replacements_;
  uint32_t unknown_id_;
  double unknown_score_;
  std::array<uint32_t, 256> byte_ids_;
};

}  // namespace

std::unique_ptr<WordModel> make_unigram(const WordTokens& tokens, UnigramOptions options) {
  return std::make_unique<Unigram>(tokens, std::move(options));
}

}  // namespace tokbin
