// The rank of each pair of tokens that merges.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "bits.h"
#include "pages.h"

namespace tokbin {

// Two tokens and a rank fill one 64-bit slot.
constexpr size_t kTokenBits = 21, kRankBits = 22;
constexpr uint32_t kNoToken = bit(kTokenBits) - 1, kNoRank = bit(kRankBits) - 1;

class PairTable {
 public:
  explicit PairTable(size_t expected_pairs) { rebuild(expected_pairs * 9 / 4 + 16, {}); }

  void add(uint32_t left, uint32_t right, uint32_t rank);

  // A pair is in one of two slots (cuckoo hashing), so a look-up needs no branch.
  struct Request {
    uint64_t key;
    const uint64_t *first, *second;

    // XOR with the key leaves the rank where a slot holds this pair, and more than kNoRank where not.
    uint32_t rank() const {
      return static_cast<uint32_t>(std::min<uint64_t>(std::min(*first ^ key, *second ^ key), kNoRank));
    }
  };

  Request request(uint32_t left, uint32_t right) const {
    const uint64_t key = key_of(left, right);
    const Request request{key, &slots_[slot_of(key, 0)], &slots_[slot_of(key, 1)]};
    __builtin_prefetch(request.first);
    __builtin_prefetch(request.second);
    return request;
  }

 private:
  static constexpr uint64_t kEmpty = ~uint64_t{0};

  static uint64_t key_of(uint64_t left, uint64_t right) { return (left << kTokenBits | right) << kRankBits; }
  size_t slot_of(uint64_t key, size_t choice) const {
    return (key >> kRankBits) * multipliers_[choice] >> slot_shift_;
  }
  uint64_t place(uint64_t entry);
  void rebuild(size_t wanted_slots, const std::vector<uint64_t>& entries);

  Pages<uint64_t> slots_;
  std::array<uint64_t, 2> multipliers_{};
  size_t slot_shift_ = 0, wanted_slots_ = 0;
};

}  // namespace tokbin
