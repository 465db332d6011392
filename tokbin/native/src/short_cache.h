// The cache that nearly every piece hits: up to 15 bytes and their few ids, in half a cache line.
#pragma once

#include <utility>

#include "block.h"
#include "pages.h"
#include "short_key.h"

namespace tokbin {

template <class Block, class Id>
class ShortCache {
 public:
  // The last byte holds the count. A uint32 id can spare it, as ids have 21 bits.
  static constexpr size_t kWrites = sizeof(Vector) / sizeof(Id), kMostIds = sizeof(Id) == 4 ? 4 : 7;

  struct Entry {
    ShortKey key;
    Vector ids;

    // Writes kWrites ids in one store; those past the returned end are overwritten later.
    Id* write(Id* out) const {
      constexpr Vector kWithoutCount{255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
      const size_t count = reinterpret_cast<const uint8_t*>(&ids)[sizeof ids - 1];
      const Vector written = sizeof(Id) == 4 ? ids & kWithoutCount : ids;
      std::memcpy(out, &written, sizeof written);
      return out + count;
    }
  };

  // The hot loop looks only at `first`. A newcomer waits in `second` and moves up when it is seen again,
  // so words that occur once do not push out common ones.
  struct alignas(64) Bucket {
    Entry first, second;

    const Entry* find(ShortKey key) {
      if (Block::same(second.key, key)) std::swap(first, second);
      return Block::same(first.key, key) ? &first : nullptr;
    }

    // Reads kWrites ids, whatever the count.
    void add(ShortKey key, const Id* ids, size_t count) {
      if (count > kMostIds) return;
      Entry& entry = Block::same(first.key, ShortKey{}) ? first : second;
      entry.key = key;
      entry.ids = load<Vector>(ids);
      reinterpret_cast<uint8_t*>(&entry.ids)[sizeof entry.ids - 1] = static_cast<uint8_t>(count);
    }
  };

  Bucket& bucket(ShortKey key) const {
    // The division cancels the indexing's multiplication, which leaves a single AND.
    return buckets_[Block::hash(key) / sizeof(Bucket) % bit(kBucketBits)];
  }

 private:
  static constexpr size_t kBucketBits = 19;

  Pages<Bucket> buckets_{bit(kBucketBits)};
};

}  // namespace tokbin
