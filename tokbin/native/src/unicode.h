// What the split patterns ask about a character, as the reference answers it.
#pragma once

#include <algorithm>
#include <vector>

#include "bits.h"

namespace tokbin {

// Bytes in the character that starts with `lead`. Here and below, the text is valid UTF-8.
constexpr size_t char_size(uint8_t lead) { return lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4; }
constexpr bool is_tail(uint8_t byte) { return (byte & 0xC0) == 0x80; }

template <size_t Size>
uint32_t decode(const uint8_t* at) {
  uint32_t code = at[0] & (0x7Fu >> Size);
  for (size_t i = 1; i < Size; ++i) code = code << 6 | (at[i] & 0x3Fu);
  return code;
}

inline uint32_t code_point(const uint8_t* at) {
  return *at < 0x80 ? *at : *at < 0xE0 ? decode<2>(at) : *at < 0xF0 ? decode<3>(at) : decode<4>(at);
}

inline void append_utf8(uint32_t code, std::vector<uint8_t>& out) {
  if (code < 0x80) return out.push_back(static_cast<uint8_t>(code));
  int rest = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out.push_back(static_cast<uint8_t>(0xFF80u >> rest | code >> 6 * rest));
  while (rest--) out.push_back(static_cast<uint8_t>(0x80 | (code >> 6 * rest & 0x3F)));
}

// A letter without case is both upper and lower. scripts/generate_unicode_classes.py defines them all.
enum Trait : uint8_t {
  kUpper = 1,
  kLower = 2,
  kMark = 4,
  kNumber = 8,
  kWhite = 16,
  kSymbol = 32,
  kDigit = 64,
  kCjk = 128,
};

class TraitTable {
 public:
  static const TraitTable& get();
  // For Kimi: kCjk marks the Han script, whose letters are no letters and whose marks are symbols.
  static const TraitTable& with_han();

  template <size_t Size>
  uint8_t of_sized(const uint8_t* at) const {
    const size_t code = decode<Size>(at);
    return Size < 4 || code < traits_.size() ? traits_[code] : 0;
  }

  uint8_t of(const uint8_t* at) const {
    const size_t code = code_point(at);
    return code < traits_.size() ? traits_[code] : 0;
  }

 private:
  explicit TraitTable(bool sets_han_apart);

  std::vector<uint8_t> traits_;  // by code point, up to the last that has any
};

}  // namespace tokbin
