// Cuts a piece into as few tokens as the vocabulary allows, whatever its merges would do.
#pragma once

#include <string_view>

#include "pair_table.h"

namespace tokbin {

class FewestTokens {
 public:
  // `total_bytes` is that of all the tokens to come.
  explicit FewestTokens(size_t total_bytes) : children_(total_bytes / 4) {}

  void add(std::string_view text, uint32_t id);

  // Of equally short encodings, the one whose first token is longest, and so on. Every byte must have been
  // added; one whose id is kNoToken is dropped first.
  template <class Take>
  void encode(const uint8_t* piece, size_t size, Take take) const {
    const auto is_dropped = [&](uint8_t byte) { return ends_[byte].id == kNoToken; };
    std::vector<uint8_t> kept;
    if (std::any_of(piece, piece + size, is_dropped)) {
      std::remove_copy_if(piece, piece + size, std::back_inserter(kept), is_dropped);
      piece = kept.data();
      size = kept.size();
    }
    constexpr size_t kOnStack = 64;
    Choice few[kOnStack];
    std::vector<Choice> many(size < kOnStack ? 0 : size + 1);
    Choice* const from = size < kOnStack ? few : many.data();
    choose(piece, size, from);
    for (size_t at = 0; at < size; at += ends_[from[at].node].size) take(ends_[from[at].node].id);
  }

 private:
  // The best way from a place to the piece's end.
  struct Choice {
    uint32_t tokens, node;
  };
  struct End {
    uint32_t id = kNoToken, size = 0;
  };

  void choose(const uint8_t* piece, size_t size, Choice* from) const;

  PairTable children_;  // a trie: the "rank" of a node and a byte is the next node. The first 256 are the bytes
  std::vector<End> ends_ = std::vector<End>(256);  // the token that ends at each node, if any
};

}  // namespace tokbin
