// A byte-level BPE vocabulary, as tables for merging. Immutable, so threads share one.
//
// Merging works on tokens in a numbering of its own: a byte is its value, and any other token is 256 plus
// the rank of the first merge that makes it. That spares a look-up between one merge and the next.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "bits.h"

namespace tokbin {

struct Merge {
  uint32_t left, right, result;  // ids
};

class Vocabulary {
 public:
  // Two tokens and a rank fill one 64-bit slot of the pair table.
  static constexpr size_t kTokenBits = 21, kRankBits = 22;
  static constexpr uint32_t kNoToken = bit(kTokenBits) - 1, kNoRank = bit(kRankBits) - 1;
  static constexpr uint32_t kBytes = 256;

  // `merges` is in rank order. `joinable` is indexed by 256 * first byte + second byte.
  Vocabulary(const uint32_t* byte_ids, const std::vector<Merge>& merges, const bool* joinable);

  uint32_t largest_id() const { return largest_id_; }
  uint32_t id(uint32_t token) const { return ids_[token]; }
  uint32_t merged_token(uint32_t rank) const { return has_synonyms_ ? merged_tokens_[rank] : kBytes + rank; }

  // Whether some merge joins a token that ends in pair[0] to one that starts with pair[1].
  // Where none does, the two sides of a piece can be encoded apart.
  bool joinable(const uint8_t* pair) const { return joinable_[load<uint16_t>(pair)]; }

  uint32_t byte_pair_rank(const uint8_t* pair) const { return byte_pair_ranks_[load<uint16_t>(pair)]; }

  // A pair is in one of two slots (cuckoo hashing), so a look-up needs no branch. XOR with the key leaves
  // the rank where the slot holds this pair, and something above kNoRank where it does not.
  uint32_t rank(uint32_t left, uint32_t right) const {
    const uint64_t key = pair_key(left, right);
    const uint64_t found = std::min(slots_[slot_of(key, 0)] ^ key, slots_[slot_of(key, 1)] ^ key);
    return static_cast<uint32_t>(std::min<uint64_t>(found, kNoRank));
  }

 private:
  static constexpr uint64_t kEmpty = ~uint64_t{0};

  static uint64_t pair_key(uint64_t left, uint64_t right) {
    return (left << kTokenBits | right) << kRankBits;
  }
  size_t slot_of(uint64_t key, size_t choice) const {
    return (key >> kRankBits) * multipliers_[choice] >> slot_shift_;
  }
  void build_pair_table(const std::vector<uint64_t>& entries);
  bool place(uint64_t entry);

  std::vector<uint32_t> ids_, merged_tokens_;
  uint32_t largest_id_;
  bool has_synonyms_ = false;  // two merges make the same token
  std::vector<uint64_t> slots_;
  std::array<uint64_t, 2> multipliers_;
  size_t slot_shift_;
  std::array<bool, kBytes * kBytes> joinable_;
  std::array<uint32_t, kBytes * kBytes> byte_pair_ranks_;
};

}  // namespace tokbin
