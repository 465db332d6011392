// A short piece as one 16-byte value.
#pragma once

#include <algorithm>
#include <array>

#include "bits.h"

namespace tokbin {

// A key is a piece padded with 0xFF, which UTF-8 never uses. So it needs no length and is never zero, the key
// of an empty entry. All pieces that are too long share a key of padding alone, which is never stored.
using ShortKey = Vector;
constexpr size_t kLongestShort = sizeof(ShortKey) - 1;

// Reads a whole key's worth of bytes, whatever the size.
inline ShortKey overreading_key(const uint8_t* piece, size_t size) {
  alignas(ShortKey) static constexpr auto kPaddings = [] {
    std::array<std::array<uint8_t, sizeof(ShortKey)>, kLongestShort + 2> paddings{};
    for (size_t row = 0; row < paddings.size(); ++row) {
      for (size_t at = row <= kLongestShort ? row : 0; at < sizeof(ShortKey); ++at) paddings[row][at] = 0xFF;
    }
    return paddings;
  }();
  return load<ShortKey>(piece) | load<ShortKey>(&kPaddings[std::min(size, kLongestShort + 1)]);
}

// Reads nothing at or past `limit`.
inline ShortKey short_key(const uint8_t* piece, size_t size, const uint8_t* limit) {
  if (bytes_between(piece, limit) >= sizeof(ShortKey)) return overreading_key(piece, size);
  uint8_t copy[sizeof(ShortKey)] = {};
  std::memcpy(copy, piece, size);
  return overreading_key(copy, size);
}

}  // namespace tokbin
