#include "piece_counter.h"

#include <tuple>

namespace tokbin {

void PieceCounter::add(const uint8_t* const* bounds, size_t pieces, const uint8_t* limit, const uint64_t* counts) {
  // A group is prefetched and then counted, so that waits for memory overlap.
  constexpr size_t kGroup = 128;
  Slot group[kGroup];
  for (size_t piece = 0; piece < pieces;) {
    while (2 * (used_ + kGroup) > bit(slot_bits_)) grow();
    size_t waiting = 0;
    for (; piece < pieces && waiting < kGroup; ++piece) {
      const size_t size = bytes_between(bounds[piece], bounds[piece + 1]);
      const uint64_t count = counts ? counts[piece] : 1;
      if (unlikely(size > kLongestShort)) {
        long_ones_[std::string(bounds[piece], bounds[piece + 1])] += count;
        continue;
      }
      const ShortKey key = short_key(bounds[piece], size, limit);
      group[waiting] = {load<std::array<uint64_t, 2>>(&key), count};
      __builtin_prefetch(&slots_[home_of(group[waiting++].key)]);
    }
    std::for_each(group, group + waiting, [this](const Slot& entry) { add_short(entry); });
  }
}

size_t PieceCounter::home_of(const std::array<uint64_t, 2>& key) const {
  const uint64_t mixed = key[0] * 0x9E3779B97F4A7C15 + key[1];
  return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 >> (64 - slot_bits_);
}

void PieceCounter::add_short(const Slot& entry) {
  for (size_t at = home_of(entry.key);; at = (at + 1) % bit(slot_bits_)) {
    Slot& slot = slots_[at];
    if (((slot.key[0] ^ entry.key[0]) | (slot.key[1] ^ entry.key[1])) == 0) {
      slot.count += entry.count;
      return;
    }
    if (slot.key[1] == 0) {
      slot = entry;
      ++used_;
      return;
    }
  }
}

void PieceCounter::grow() {
  const Pages<Slot> old = std::exchange(slots_, Pages<Slot>(bit(slot_bits_ + 1)));
  ++slot_bits_;
  used_ = 0;
  for (const Slot& slot : old) {
    if (slot.key[1] != 0) add_short(slot);
  }
}

std::vector<std::pair<std::string_view, uint64_t>> PieceCounter::sorted() const {
  // The first eight bytes, as a number, settle most comparisons without a trip to the text.
  std::vector<std::tuple<uint64_t, std::string_view, uint64_t>> rows;
  rows.reserve(size());
  const auto add_row = [&](std::string_view text, uint64_t count) {
    uint64_t start = 0;
    std::memcpy(&start, text.data(), std::min(text.size(), sizeof start));
    rows.emplace_back(__builtin_bswap64(start), text, count);
  };
  for (const auto& [text, count] : long_ones_) add_row(text, count);
  for (const Slot& slot : slots_) {
    const std::string_view padded(reinterpret_cast<const char*>(&slot.key), sizeof slot.key);
    if (slot.key[1] != 0) add_row(padded.substr(0, padded.find('\xFF')), slot.count);
  }
  std::sort(rows.begin(), rows.end());

  std::vector<std::pair<std::string_view, uint64_t>> pieces;
  pieces.reserve(size());
  for (const auto& [start, text, count] : rows) pieces.emplace_back(text, count);
  return pieces;
}

}  // namespace tokbin
