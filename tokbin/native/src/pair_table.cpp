#include "pair_table.h"

#include <random>

namespace tokbin {

void PairTable::add(uint32_t left, uint32_t right, uint32_t rank) {
  const uint64_t homeless = place(key_of(left, right) | rank);
  if (homeless == kEmpty) return;
  std::vector<uint64_t> entries{homeless};
  std::remove_copy(slots_.begin(), slots_.end(), std::back_inserter(entries), kEmpty);
  rebuild(wanted_slots_, entries);
}

// Returns the entry that is left without a slot, or kEmpty.
uint64_t PairTable::place(uint64_t entry) {
  constexpr int kMostMoves = 500;
  size_t slot = slot_of(entry, 0);
  for (int move = 0; move < kMostMoves; ++move) {
    std::swap(entry, slots_[slot]);
    if (entry == kEmpty) break;
    slot = slot_of(entry, slot == slot_of(entry, 0) ? 1 : 0);
  }
  return entry;
}

void PairTable::rebuild(size_t wanted_slots, const std::vector<uint64_t>& entries) {
  std::mt19937_64 random(multipliers_[0]);
  // Below half full, most multipliers work. The table grows a little with each try, so this ends.
  wanted_slots_ = wanted_slots;
  do {
    const size_t slot_bits = highest(wanted_slots_) + 1;
    wanted_slots_ += wanted_slots_ / 16;
    slots_ = Pages<uint64_t>(bit(slot_bits));
    std::fill(slots_.begin(), slots_.end(), kEmpty);
    slot_shift_ = 64 - slot_bits;
    multipliers_ = {random() | 1, random() | 1};
  } while (!std::all_of(entries.begin(), entries.end(), [this](uint64_t it) { return place(it) == kEmpty; }));
}

}  // namespace tokbin
