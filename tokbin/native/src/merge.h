// BPE itself: apply the merge of lowest rank, leftmost first, until none applies.
#pragma once

#include "merge_long.h"

namespace tokbin {

// One piece on its way. Tokens stay in place, from position 1 on and between two kNoToken, and a mask tells
// which are left. Block only gives each instruction set its own copy, for bit scans and the vector minimum.
template <class Block, size_t Capacity>
class Merging {
 public:
  static constexpr size_t kMostBytes = std::min<size_t>(Capacity - 1, 62);

  [[gnu::always_inline]] void start(const Vocabulary& vocabulary, const uint8_t* piece, size_t size) {
    const size_t count = vocabulary.first_tokens(piece, size, tokens_ + 1);
    std::fill_n(candidates_, Capacity, kNoCandidate);
    uint32_t best = kNoCandidate;
    for (size_t at = 1; at < count; ++at) {
      candidates_[at] = candidate(vocabulary.first_rank(tokens_[at], tokens_[at + 1]), at);
      best = std::min(best, candidates_[at]);
    }
    best_ = best;
    tokens_[0] = tokens_[count + 1] = kNoToken;
    alive_ = first_bits(count + 2);
  }

  bool can_merge() const { return best_ < kNoCandidate; }

  // Makes the best merge, and asks memory for the ranks of the new token's two pairs.
  [[gnu::always_inline]] void merge_best(const Vocabulary& vocabulary) {
    const size_t at = best_ % bit(kPositionBits);
    const size_t before = highest(alive_ & (bit(at) - 1));
    const Mask later = alive_ & ~Mask{1} << at;
    const size_t absorbed = lowest(later), next = lowest(without_lowest(later));
    alive_ ^= bit(absorbed);
    candidates_[before] = candidates_[at] = candidates_[absorbed] = kNoCandidate;
    const uint32_t token = tokens_[at] = vocabulary.merged_token(best_ >> kPositionBits);
    vocabulary.prefetch_id(token);
    before_ = static_cast<uint32_t>(before);
    left_ = vocabulary.pairs().request(tokens_[before], token);
    right_ = vocabulary.pairs().request(token, tokens_[next]);
  }

  [[gnu::always_inline]] void find_best() {
    uint32_t untouched = kNoCandidate;
#pragma GCC unroll 1  // unrolled first, the loop would not be vectorised
    for (const uint32_t each : candidates_) untouched = std::min(untouched, each);
    const size_t at = best_ % bit(kPositionBits);
    const uint32_t left = candidates_[before_] = candidate(left_.rank(), before_);
    const uint32_t right = candidates_[at] = candidate(right_.rank(), at);
    best_ = std::min(untouched, std::min(left, right));
  }

  template <class Take>
  [[gnu::always_inline]] void each_token(Take take) const {
    for (Mask rest = alive_ ^ 1 ^ bit(highest(alive_)); rest; rest = without_lowest(rest)) {
      take(tokens_[lowest(rest)]);
    }
  }

 private:
  // A candidate is a rank above a position, so the least is the merge to make and says where.
  static constexpr size_t kPositionBits = 6;
  static constexpr uint32_t kNoCandidate = kNoRank << kPositionBits;
  static uint32_t candidate(uint32_t rank, size_t at) {
    return rank << kPositionBits | static_cast<uint32_t>(at);
  }

  alignas(32) uint32_t candidates_[Capacity];
  uint32_t tokens_[Capacity + 1], best_, before_;
  Mask alive_;
  PairTable::Request left_, right_;
};

template <class Block, size_t Capacity, class Take>
void merge_by_scanning(const Vocabulary& vocabulary, const uint8_t* piece, size_t size, Take take) {
  Merging<Block, Capacity> merging;
  merging.start(vocabulary, piece, size);
  for (; merging.can_merge(); merging.find_best()) merging.merge_best(vocabulary);
  merging.each_token(take);
}

// Calls `take` with each token of the piece.
template <class Block, class Take>
void merge(const Vocabulary& vocabulary, const uint8_t* piece, size_t size, Take take) {
  if (size <= Merging<Block, 16>::kMostBytes) return merge_by_scanning<Block, 16>(vocabulary, piece, size, take);
  if (size <= Merging<Block, 64>::kMostBytes) return merge_by_scanning<Block, 64>(vocabulary, piece, size, take);
  for (const uint32_t token : merge_long(vocabulary, piece, size)) take(token);
}

// Each merge waits for memory, and the next depends on it. Pieces that take turns wait together.
template <class Block, size_t Capacity, size_t kMostPieces>
class MergingTogether {
 public:
  static constexpr size_t kMostBytes = Merging<Block, Capacity>::kMostBytes;

  void add(const Vocabulary& vocabulary, const uint8_t* piece, size_t size, size_t label) {
    mergings_[count_].start(vocabulary, piece, size);
    labels_[count_] = label;
    unfinished_[n_unfinished_] = &mergings_[count_];
    n_unfinished_ += mergings_[count_++].can_merge();
  }

  // Calls `take` with each piece's label and its Merging, and is then empty.
  template <class Take>
  void finish(const Vocabulary& vocabulary, Take take) {
    for (size_t left = std::exchange(n_unfinished_, 0); left > 0;) {
      const size_t turns = std::exchange(left, 0);
      for (size_t turn = 0; turn < turns; ++turn) unfinished_[turn]->merge_best(vocabulary);
      for (size_t turn = 0; turn < turns; ++turn) {
        auto* merging = unfinished_[left] = unfinished_[turn];
        merging->find_best();
        left += merging->can_merge();
      }
    }
    const size_t count = std::exchange(count_, 0);
    for (size_t number = 0; number < count; ++number) take(labels_[number], mergings_[number]);
  }

 private:
  size_t count_ = 0, n_unfinished_ = 0;
  Merging<Block, Capacity> mergings_[kMostPieces], *unfinished_[kMostPieces];
  size_t labels_[kMostPieces];
};

}  // namespace tokbin
