// BPE itself: apply the merge of lowest rank, leftmost first, until none applies.
#pragma once

#include "merge_long.h"

namespace tokbin {

// Block is unused. It gives each instruction set its own copy, for the bit scans and the vector minimum.
template <class Block>
class Merger {
 public:
  // Calls `take` with each token of the piece.
  template <class Take>
  static void merge(const Vocabulary& vocabulary, const uint8_t* piece, size_t size, Take take) {
    // Tokens stay in place, from position 1 on and between two kNoToken; a mask tells which are left.
    uint32_t tokens[kMostBytes + 2];
    const size_t count = size <= kMostBytes ? vocabulary.first_tokens(piece, size, tokens + 1) : size;
    if (count > kMostTokens) {
      for (const uint32_t token : merge_long(vocabulary, piece, size)) take(token);
      return;
    }
    Mask alive = count < 16   ? merge_by_scanning<16>(vocabulary, tokens, count)
                 : count < 32 ? merge_by_scanning<32>(vocabulary, tokens, count)
                              : merge_by_scanning<64>(vocabulary, tokens, count);
    for (; alive; alive = without_lowest(alive)) take(tokens[lowest(alive)]);
  }

 private:
  static constexpr size_t kMostTokens = 62, kMostBytes = 3 * kMostTokens;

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

  template <size_t Capacity>
  static Mask merge_by_scanning(const Vocabulary& vocabulary, uint32_t* tokens, size_t count) {
    uint32_t candidates[Capacity];
    std::fill_n(candidates, Capacity, kNoCandidate);
    uint32_t best = kNoCandidate;
    for (size_t at = 1; at < count; ++at) {
      candidates[at] = candidate(vocabulary.first_rank(tokens[at], tokens[at + 1]), at);
      best = std::min(best, candidates[at]);
    }
    tokens[0] = tokens[count + 1] = kNoToken;
    Mask alive = first_bits(count + 2);

    while (best < kNoCandidate) {
      const size_t at = best % bit(kPositionBits);
      const size_t before = highest(alive & (bit(at) - 1));
      const Mask later = alive & ~Mask{1} << at;
      const size_t absorbed = lowest(later), next = lowest(without_lowest(later));
      alive ^= bit(absorbed);
      candidates[before] = candidates[at] = candidates[absorbed] = kNoCandidate;
      // Scanning only the untouched candidates lets the CPU do it while it waits for the two look-ups.
      const uint32_t untouched = least(candidates);
      const uint32_t token = tokens[at] = vocabulary.merged_token(best >> kPositionBits);
      const uint32_t left = candidates[before] = candidate(vocabulary.rank(tokens[before], token), before);
      const uint32_t right = candidates[at] = candidate(vocabulary.rank(token, tokens[next]), at);
      best = std::min(untouched, std::min(left, right));
    }
    return alive ^ (bit(0) | bit(count + 1));
  }
};

}  // namespace tokbin
