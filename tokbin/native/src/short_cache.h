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

    const Entry* find(ShortKey key) {
      if (Block::same(second.key, key)) std::swap(first, second);
      return Block::same(first.key, key) ? &first : nullptr;
    }

    // Reads kWrites ids, whatever the count.
    void add(ShortKey key, const Id* ids, size_t count) {
      Entry& entry = Block::same(first.key, ShortKey{}) ? first : second;
      entry.key = key;
      std::memcpy(entry.ids, ids, sizeof entry.ids);
      entry.ids[kMostIds] = static_cast<Id>(count);
    }
  };

  Bucket& bucket(ShortKey key) const {
    // The division cancels the indexing's multiplication, which leaves a single AND.
    return buckets_[Block::hash(key) / sizeof(Bucket) % bit(kBucketBits)];
  }

 private:
  static constexpr size_t kBucketBits = 19;

  Pages<Bucket, bit(kBucketBits)> buckets_;
};

}  // namespace tokbin
