// The cache that nearly every piece hits: up to 15 bytes and their few ids, in half a cache line.
#pragma once

#include <utility>

#include "bits.h"
#include "pages.h"

namespace tokbin {

// A piece padded with 0xFF, which UTF-8 never uses. So a key needs no length and is never zero, the key of
// an empty entry. All pieces that are too long share a key of padding alone, which is never stored.
struct ShortKey {
  static constexpr size_t kLongest = 15, kReads = 16;

  uint64_t low, high;

  // Reads kReads bytes, whatever the size.
  static ShortKey of_padded(const uint8_t* piece, size_t size) {
    static constexpr uint64_t kOnes = ~uint64_t{0}, kZerosThenOnes[] = {0, 0, kOnes, kOnes};
    const auto* padding =
        reinterpret_cast<const uint8_t*>(kZerosThenOnes + 2) - (size <= kLongest ? size : 0);
    return {load<uint64_t>(piece) | load<uint64_t>(padding),
            load<uint64_t>(piece + 8) | load<uint64_t>(padding + 8)};
  }

  // Reads nothing at or past `limit`.
  static ShortKey of(const uint8_t* piece, size_t size, const uint8_t* limit) {
    if (unlikely(bytes_between(piece, limit) < kReads)) {
      uint8_t padded[kReads] = {};
      std::memcpy(padded, piece, size);
      return of_padded(padded, size);
    }
    return of_padded(piece, size);
  }

  bool operator==(const ShortKey& other) const { return ((low ^ other.low) | (high ^ other.high)) == 0; }
};

template <class Id>
class ShortCache {
 public:
  static constexpr size_t kWrites = 16 / sizeof(Id), kMostIds = kWrites - 1;

  struct Entry {
    ShortKey key;
    Id ids[kWrites];  // the last is their count

    // Writes kWrites ids in one store; those past the returned end are overwritten later.
    Id* write(Id* out) const {
      const size_t count = ids[kMostIds];
      std::memcpy(out, ids, sizeof ids);
      return out + count;
    }
  };

  // The hot loop looks only at `first`. A newcomer waits in `second` and moves up when it is seen again,
  // so words that occur once do not push out common ones.
  struct alignas(64) Bucket {
    Entry first, second;

    const Entry* find(const ShortKey& key) {
      if (second.key == key) std::swap(first, second);
      return first.key == key ? &first : nullptr;
    }

    // Reads kWrites ids, whatever the count.
    void add(const ShortKey& key, const Id* ids, size_t count) {
      Entry& entry = first.key.high == 0 ? first : second;
      entry.key = key;
      std::memcpy(entry.ids, ids, sizeof entry.ids);
      entry.ids[kMostIds] = static_cast<Id>(count);
    }
  };

  Bucket& bucket(const ShortKey& key) const {
    return buckets_[(key.low * 0x9E3779B97F4A7C15 + key.high * 0xD6E8FEB86659FD93) >> (64 - kBucketBits)];
  }

 private:
  static constexpr size_t kBucketBits = 19;

  Pages<Bucket, bit(kBucketBits)> buckets_;
};

}  // namespace tokbin
