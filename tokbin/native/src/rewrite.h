// The changes that SentencePiece makes to a text before merging.
#pragma once

#include <vector>

#include "bits.h"

namespace tokbin {

// The first U+2581, or `end`.
inline const uint8_t* find_space_mark(const uint8_t* at, const uint8_t* end) {
  for (; const void* found = std::memchr(at, 0xE2, bytes_between(at, end)); at += 3) {
    at = static_cast<const uint8_t*>(found);
    if (at[1] == 0x96 && at[2] == 0x81) return at;
  }
  return end;
}

// Like to_nfc: replaces `out` and returns true only if the text changes.
inline bool marks_to_spaces(const uint8_t* at, const uint8_t* end, std::vector<uint8_t>& out) {
  const uint8_t* mark = find_space_mark(at, end);
  if (mark == end) return false;
  for (out.clear(); mark != end; mark = find_space_mark(at = mark + 3, end)) {
    out.insert(out.end(), at, mark);
    out.push_back(' ');
  }
  out.insert(out.end(), at, end);
  return true;
}

}  // namespace tokbin
