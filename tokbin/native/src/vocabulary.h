// A byte-level BPE vocabulary, as tables for merging. Immutable, so threads share one.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "bits.h"

namespace tokbin {

struct Merge {
  uint32_t left, right, result;
};

class Vocabulary {
 public:
  // Two ids and a rank fill one 64-bit slot of the pair table.
  static constexpr size_t kIdBits = 21, kRankBits = 22;
  static constexpr uint32_t kNoToken = bit(kIdBits) - 1, kNoRank = bit(kRankBits) - 1;
  static constexpr size_t kBytePairs = 256 * 256;

  // `merges` is in rank order. `joinable` is indexed by 256 * first byte + second byte.
  Vocabulary(const uint32_t* byte_ids, const std::vector<Merge>& merges, const bool* joinable);

  uint32_t largest_id() const { return largest_id_; }
  uint32_t byte_id(uint8_t byte) const { return byte_ids_[byte]; }
  uint32_t result(uint32_t rank) const { return results_[rank]; }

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

  static uint64_t pair_key(uint64_t left, uint64_t right) { return (left << kIdBits | right) << kRankBits; }
  size_t slot_of(uint64_t key, size_t choice) const {
    return (key >> kRankBits) * multipliers_[choice] >> slot_shift_;
  }
  void build_pair_table(const std::vector<Merge>& merges);
  bool place(uint64_t entry);

  std::array<uint32_t, 256> byte_ids_;
  std::array<bool, kBytePairs> joinable_;
  std::array<uint32_t, kBytePairs> byte_pair_ranks_;
  std::vector<uint32_t> results_;
  std::vector<uint64_t> slots_;
  std::array<uint64_t, 2> multipliers_;
  size_t slot_shift_;
  uint32_t largest_id_;
};

}  // namespace tokbin
