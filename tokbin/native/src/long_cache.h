// The cache of pieces with too many bytes or ids for the short one. When it is full it starts afresh.
#pragma once

#include <algorithm>

#include "bits.h"
#include "pages.h"

namespace tokbin {

template <class Id>
class LongCache {
 public:
  static constexpr size_t kLongest = 255;

  static uint64_t hash(const uint8_t* piece, size_t size) {
    uint64_t state = size;
    if (size < 8) {
      for (size_t at = 0; at < size; ++at) state = state << 8 | piece[at];
      return mix(state);
    }
    for (size_t at = 0; at + 8 < size; at += 8) state = mix(state ^ load<uint64_t>(piece + at));
    return mix(state ^ load<uint64_t>(piece + size - 8));
  }

  // Writes the piece's ids and returns their end, or returns null.
  Id* find(uint64_t hash, const uint8_t* piece, size_t size, Id* out) const {
    const Slot slot = slots_[hash >> (64 - kSlotBits)];
    if (slot.size != size || slot.check != static_cast<uint16_t>(hash)) return nullptr;
    const uint8_t* record = records_.begin() + slot.offset;
    if (std::memcmp(record, piece, size) != 0) return nullptr;
    std::memcpy(out, record + size, slot.count * sizeof(Id));
    return out + slot.count;
  }

  void add(uint64_t hash, const uint8_t* piece, size_t size, const Id* ids, size_t count) {
    const size_t record_size = size + count * sizeof(Id);
    if (used_ + record_size > kRecordBytes) {
      std::fill_n(slots_.begin(), bit(kSlotBits), Slot{});
      used_ = 0;
    }
    slots_[hash >> (64 - kSlotBits)] = {static_cast<uint32_t>(used_), static_cast<uint16_t>(hash),
                                        static_cast<uint8_t>(size), static_cast<uint8_t>(count)};
    std::memcpy(records_.begin() + used_, piece, size);
    std::memcpy(records_.begin() + used_ + size, ids, count * sizeof(Id));
    used_ += record_size;
  }

 private:
  static constexpr size_t kSlotBits = 18, kRecordBytes = 8 << 20;

  struct Slot {
    uint32_t offset;  // of the record: the piece, then its ids
    uint16_t check;
    uint8_t size, count;
  };

  static uint64_t mix(uint64_t value) {
    value *= 0x9E3779B97F4A7C15;
    return value ^ value >> 32;
  }

  Pages<Slot> slots_{bit(kSlotBits)};
  Pages<uint8_t> records_{kRecordBytes};
  size_t used_ = 0;
};

}  // namespace tokbin
