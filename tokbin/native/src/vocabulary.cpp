#include "vocabulary.h"

#include <random>
#include <stdexcept>

namespace tokbin {

Vocabulary::Vocabulary(const uint32_t* byte_ids, const std::vector<Merge>& merges, const bool* joinable) {
  std::copy_n(byte_ids, byte_ids_.size(), byte_ids_.begin());
  largest_id_ = *std::max_element(byte_ids_.begin(), byte_ids_.end());
  for (const Merge& merge : merges) {
    largest_id_ = std::max({largest_id_, merge.left, merge.right, merge.result});
    results_.push_back(merge.result);
  }
  if (largest_id_ >= kNoToken || merges.size() >= kNoRank) {
    throw std::invalid_argument("the vocabulary is too large for the kernel");
  }
  build_pair_table(merges);
  for (size_t first = 0; first < 256; ++first) {
    for (size_t second = 0; second < 256; ++second) {
      joinable_[first | second << 8] = joinable[first << 8 | second];
      byte_pair_ranks_[first | second << 8] = rank(byte_ids_[first], byte_ids_[second]);
    }
  }
}

void Vocabulary::build_pair_table(const std::vector<Merge>& merges) {
  std::mt19937_64 random;
  // Below half full, most multipliers work. The table grows a little with each failure, so this ends.
  for (size_t wanted = merges.size() * 9 / 4 + 16;; wanted += wanted / 16) {
    const size_t slot_bits = highest(wanted) + 1;
    slots_.assign(bit(slot_bits), kEmpty);
    slot_shift_ = 64 - slot_bits;
    multipliers_ = {random() | 1, random() | 1};
    size_t placed = 0;
    for (const Merge& merge : merges) {
      if (rank(merge.left, merge.right) != kNoRank) throw std::invalid_argument("a merge is listed twice");
      if (!place(pair_key(merge.left, merge.right) | placed)) break;
      ++placed;
    }
    if (placed == merges.size()) return;
  }
}

bool Vocabulary::place(uint64_t entry) {
  constexpr int kMostMoves = 500;
  size_t slot = slot_of(entry, 0);
  for (int move = 0; move < kMostMoves; ++move) {
    std::swap(entry, slots_[slot]);
    if (entry == kEmpty) return true;
    slot = slot_of(entry, slot == slot_of(entry, 0) ? 1 : 0);
  }
  return false;
}

}  // namespace tokbin
