// The character classes of the split patterns, as the reference's regex engine draws them.
#pragma once

#include <algorithm>
#include <vector>

#include "bits.h"

namespace tokbin {

// Bytes in the character that starts with `lead`. Here and below, the text is valid UTF-8.
constexpr size_t char_size(uint8_t lead) { return lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4; }

template <size_t Size>
uint32_t decode(const uint8_t* at) {
  uint32_t code = at[0] & (0x7Fu >> Size);
  for (size_t i = 1; i < Size; ++i) code = code << 6 | (at[i] & 0x3Fu);
  return code;
}

enum CharClass : uint8_t { kOther = 0, kLetter = 1, kNumber = 2, kWhite = 3 };

class ClassTable {
 public:
  static const ClassTable& get();

  template <size_t Size>
  CharClass of_sized(const uint8_t* at) const {
    const size_t code = decode<Size>(at);
    return Size < 4 || code < classes_.size() ? classes_[code] : kOther;
  }

  CharClass of(const uint8_t* at) const {
    if (*at < 0x80) return classes_[*at];
    return *at < 0xE0 ? of_sized<2>(at) : *at < 0xF0 ? of_sized<3>(at) : of_sized<4>(at);
  }

 private:
  ClassTable();

  std::vector<CharClass> classes_;  // by code point, up to the last that is not kOther
};

}  // namespace tokbin
