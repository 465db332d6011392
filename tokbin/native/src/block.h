// What the algorithms ask of an instruction set. They are templates over one type, written once a set:
//
//   class Block {
//     explicit Block(const uint8_t* bytes);           // reads kBlockSize bytes
//     Mask equal(uint8_t value) const;
//     Mask between(uint8_t low, uint8_t high) const;  // both included
//     Mask has_any(uint8_t bits) const;
//     Mask non_ascii() const;
//
//     static bool same(Vector a, Vector b);
//     static uint32_t hash(Vector bytes);             // good in its low 26 bits
//   };
#pragma once

#include "bits.h"

namespace tokbin {

// The block at `at`. The caller's buffer has no padding, so near its `limit` the block is a zero-filled copy.
template <class Block>
[[gnu::always_inline]] inline Block load_block(const uint8_t* at, const uint8_t* limit) {
  if (unlikely(bytes_between(at, limit) < kBlockSize)) {
    uint8_t padded[kBlockSize] = {};
    std::memcpy(padded, at, bytes_between(at, limit));
    return Block(padded);
  }
  return Block(at);
}

}  // namespace tokbin
