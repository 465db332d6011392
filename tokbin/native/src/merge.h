// BPE itself: apply the merge of lowest rank, leftmost first, until none applies.
#pragma once

#include "merge_long.h"

namespace tokbin {

// Block is unused. It gives each instruction set its own copy, for the bit scans and the vector minimum.
template <class Block, class Id>
class Merger {
 public:
  explicit Merger(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  // Writes the ids of a non-empty piece and returns their end.
  Id* merge(const uint8_t* piece, size_t size, Id* out) const {
    if (size < 16) return merge_by_scanning<16>(piece, size, out);
    if (size < 32) return merge_by_scanning<32>(piece, size, out);
    if (size < 63) return merge_by_scanning<64>(piece, size, out);
    for (const uint32_t token : merge_long(vocabulary_, piece, size))
      *out++ = static_cast<Id>(vocabulary_.id(token));
    return out;
  }

 private:
  static constexpr uint32_t kNoToken = Vocabulary::kNoToken, kNoRank = Vocabulary::kNoRank;

  // A candidate is a rank above a position, so the least is the merge to make and says where.
  static constexpr size_t kPositionBits = 6;
  static constexpr uint32_t kNoCandidate = kNoRank << kPositionBits;
  static uint32_t candidate(uint32_t rank, size_t at) {
    return rank << kPositionBits | static_cast<uint32_t>(at);
  }

  template <size_t Capacity>
  static uint32_t least(const uint32_t (&candidates)[Capacity]) {
    uint32_t best = kNoCandidate;
#pragma GCC unroll 1  // unrolled first, the loop would not be vectorised
    for (const uint32_t each : candidates) best = std::min(best, each);
    return best;
  }

  // Tokens stay in place, from position 1 on and between two kNoToken; a mask tells which are left.
  template <size_t Capacity>
  Id* merge_by_scanning(const uint8_t* piece, size_t size, Id* out) const {
    uint32_t tokens[Capacity + 1], candidates[Capacity];
    std::fill_n(candidates, Capacity, kNoCandidate);
    uint32_t best = kNoCandidate;
    for (size_t at = 1; at < size; ++at) {
      tokens[at] = piece[at - 1];
      candidates[at] = candidate(vocabulary_.byte_pair_rank(piece + at - 1), at);
      best = std::min(best, candidates[at]);
    }
    tokens[size] = piece[size - 1];
    tokens[0] = tokens[size + 1] = kNoToken;
    Mask alive = first_bits(size + 2);

    while (best < kNoCandidate) {
      const size_t at = best % bit(kPositionBits);
      const size_t before = highest(alive & (bit(at) - 1));
      const Mask later = alive & ~Mask{1} << at;
      const size_t absorbed = lowest(later), next = lowest(without_lowest(later));
      alive ^= bit(absorbed);
      candidates[before] = candidates[at] = candidates[absorbed] = kNoCandidate;
      // Scanning only the untouched candidates lets the CPU do it while it waits for the two look-ups.
      const uint32_t untouched = least(candidates);
      const uint32_t token = tokens[at] = vocabulary_.merged_token(best >> kPositionBits);
      const uint32_t left = candidates[before] = candidate(vocabulary_.rank(tokens[before], token), before);
      const uint32_t right = candidates[at] = candidate(vocabulary_.rank(token, tokens[next]), at);
      best = std::min(untouched, std::min(left, right));
    }
    for (alive ^= bit(0) | bit(size + 1); alive; alive = without_lowest(alive)) {
      *out++ = static_cast<Id>(vocabulary_.id(tokens[lowest(alive)]));
    }
    return out;
  }

  const Vocabulary& vocabulary_;
};

}  // namespace tokbin
