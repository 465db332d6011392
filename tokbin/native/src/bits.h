// Bit masks and unaligned loads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the kernel assumes a little-endian CPU");

namespace tokbin {

// Text is examined a block at a time. Bit i of a Mask says something about byte i of the block.
using Mask = uint64_t;
constexpr size_t kBlockSize = 64;

// The compiler maps this to whatever 16-byte registers the CPU has.
using Vector = uint8_t __attribute__((vector_size(16)));

constexpr Mask bit(size_t index) { return Mask{1} << index; }
constexpr Mask first_bits(size_t count) { return count < kBlockSize ? bit(count) - 1 : ~Mask{0}; }
constexpr Mask without_lowest(Mask mask) { return mask & (mask - 1); }
inline size_t lowest(Mask mask) { return static_cast<size_t>(__builtin_ctzll(mask)); }
inline size_t highest(Mask mask) { return static_cast<size_t>(63 ^ __builtin_clzll(mask)); }
inline size_t count_bits(Mask mask) { return static_cast<size_t>(__builtin_popcountll(mask)); }

// The bytes that lie `distance` after a byte of `mask`, or of the previous block's `earlier`.
constexpr Mask after(Mask mask, Mask earlier, size_t distance = 1) {
  return mask << distance | earlier >> (kBlockSize - distance);
}

inline size_t bytes_between(const uint8_t* begin, const uint8_t* end) {
  return static_cast<size_t>(end - begin);
}

template <class T>
T load(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

constexpr bool unlikely(bool condition) { return __builtin_expect(condition, false); }

}  // namespace tokbin
