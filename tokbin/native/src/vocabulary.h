// A BPE vocabulary, as tables for merging.
//
// Merging works on tokens in a numbering of its own: first the 256 bytes, then the characters if it starts
// from those, then one for each merge by rank. That spares a look-up between one merge and the next.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "fewest.h"
#include "pair_table.h"
#include "seams.h"
#include "short_key.h"

namespace tokbin {

struct Merge {
  uint32_t left, right, result;  // ids
};

struct Token {
  std::string_view text;
  uint32_t id;
};

struct Model {
  std::vector<Token> tokens;
  std::vector<Merge> merges;  // in rank order
  std::array<uint32_t, 256> byte_ids;  // kNoToken for a byte that is dropped
  bool starts_from_characters;  // those that are tokens; the others fall back to their bytes
  bool ignores_merges;  // a piece that is a token is taken whole
  uint32_t first_internal_id = kNoToken;  // Pruned BPE: from here on, a token is written as its two parts
  bool takes_fewest = false;  // and not what the merges give
  bool has_only_effective = false;  // the merges are those of an earlier Vocabulary's effective_ranks()
};

class Vocabulary {
 public:
  struct Word {
    ShortKey key;
    uint32_t id;
  };

  explicit Vocabulary(const Model& model);

  uint32_t largest_id() const { return largest_id_; }
  size_t size(uint32_t token) const { return sizes_[token]; }
  uint32_t merged_token(uint32_t rank) const { return first_merged_ + rank; }
  bool drops(uint8_t byte) const { return ids_[byte] == kNoToken; }
  bool starts_from_characters() const { return !characters_.empty(); }
  void prefetch_id(uint32_t token) const { __builtin_prefetch(&ids_[token]); }
  const PairTable& pairs() const { return pairs_; }
  const Seams& seams() const { return seams_; }
  const std::optional<FewestTokens>& fewest() const { return fewest_; }

  template <class Id>
  Id* write(uint32_t token, Id* out) const {
    if (unlikely(ids_[token] >= first_internal_id_)) return write_parts(token, out);
    *out = static_cast<Id>(ids_[token]);
    return out + 1;
  }

  // Of the merges that some text applies.
  std::vector<int64_t> effective_ranks() const;

  // The short pieces that merge into one token.
  const std::vector<Word>& words() const { return words_; }

  uint32_t rank(uint32_t left, uint32_t right) const { return pairs_.request(left, right).rank(); }
  uint32_t first_rank(uint32_t left, uint32_t right) const {
    return (left | right) < kBytes ? byte_pair_ranks_[left | right << 8] : rank(left, right);
  }

  // Writes the tokens that merging starts from, at most one a byte, and returns their number.
  size_t first_tokens(const uint8_t* piece, size_t size, uint32_t* tokens) const {
    size_t count = 0;
    if (!starts_from_characters()) {
      for (size_t at = 0; at < size; count += !drops(piece[at++])) tokens[count] = piece[at];
      return count;
    }
    for (size_t at = 0; at < size;) {
      const size_t wanted = char_size(piece[at]);
      const size_t code = piece[at] >= 0xC0 && wanted <= size - at ? code_point(piece + at) : 0;
      const uint32_t character = code < characters_.size() ? characters_[code] : 0;
      tokens[count++] = character ? character : piece[at];
      at += character ? wanted : 1;
    }
    return count;
  }

  // The id of a token that is taken whole although its bytes merge into something else.
  std::optional<uint32_t> unmerged(const uint8_t* piece, size_t size) const {
    if (unmerged_.empty() || !unmerged_hints_[hint(piece, size)]) return std::nullopt;
    const auto found = unmerged_.find({reinterpret_cast<const char*>(piece), size});
    return found == unmerged_.end() ? std::nullopt : std::optional(found->second);
  }
  bool has_unmerged() const { return !unmerged_.empty(); }

 private:
  static constexpr uint32_t kBytes = 256;

  static uint16_t hint(const uint8_t* piece, size_t size) {
    const size_t sample = size << 24 | piece[size / 3] << 16 | piece[size * 2 / 3] << 8 | piece[size - 1];
    return static_cast<uint16_t>(sample * 0x9E3779B97F4A7C15 >> 48);
  }

  template <class Id>
  [[gnu::noinline]] Id* write_parts(uint32_t token, Id* out) const {
    const auto [left, right] = parts_[token];
    return write(right, write(left, out));
  }

  bool drops_any(std::string_view text) const;
  void add_fewest(const Model& model);
  void add_characters(const std::vector<Token>& tokens);
  void guard_seams();
  std::vector<bool> add_merges(const Model& model, uint32_t last_id);
  std::vector<bool> find_effective(const Model& model, uint32_t last_id);
  std::vector<bool> take_effective(const Model& model, uint32_t last_id);
  void add_merge(const Token& token, uint32_t left, uint32_t right, uint32_t rank);
  void add_unmerged(const Token& token);

  std::vector<uint32_t> ids_, sizes_, characters_;  // the last by code point, and 0 for none
  uint32_t largest_id_ = 0, first_merged_ = 0, first_internal_id_;
  std::vector<std::array<uint32_t, 2>> parts_;  // of each token, if any is internal
  std::optional<FewestTokens> fewest_;
  PairTable pairs_;
  std::vector<uint32_t> byte_pair_ranks_ = std::vector<uint32_t>(kBytes * kBytes, kNoRank);
  Seams seams_;
  std::vector<Word> words_;
  std::unordered_map<std::string, uint32_t> unmerged_;
  std::vector<bool> unmerged_hints_ = std::vector<bool>(1 << 16);
};

}  // namespace tokbin
