// Turns one piece into ids by the cheapest means: a cache, cutting it into cacheable parts, or merging.
#pragma once

#include "long_cache.h"
#include "merge.h"
#include "short_cache.h"

namespace tokbin {

template <class Block, class Id>
class PieceEncoder {
 public:
  using Bucket = typename ShortCache<Block, Id>::Bucket;

  explicit PieceEncoder(const Vocabulary& vocabulary) : vocabulary_(vocabulary), merger_(vocabulary) {}

  const ShortCache<Block, Id>& short_cache() const { return short_cache_; }

  // Writes the ids and returns their end. Never inlined, to leave the registers to the caller's hot loop.
  [[gnu::noinline]] Id* encode(const uint8_t* piece, size_t size, const uint8_t* limit, Id* out) {
    if (size > LongCache<Id>::kLongest) return encode_in_parts(piece, size, limit, out);
    if (size > kLongestShort) return encode_long(piece, size, limit, out);

    const ShortKey key = short_key(piece, size, limit);
    Bucket& bucket = short_cache_.bucket(key);
    if (const auto* entry = bucket.find(key)) return entry->write(out);
    Id* end = merger_.merge(piece, size, out);
    const auto count = static_cast<size_t>(end - out);
    if (count <= ShortCache<Block, Id>::kMostIds) bucket.add(key, out, count);
    return end;
  }

 private:
  Id* encode_long(const uint8_t* piece, size_t size, const uint8_t* limit, Id* out) {
    const uint64_t hash = LongCache<Id>::hash(piece, size);
    if (Id* end = long_cache_.find(hash, piece, size, out)) return end;
    Id* end = encode_in_parts(piece, size, limit, out);
    long_cache_.add(hash, piece, size, out, static_cast<size_t>(end - out));
    return end;
  }

  Id* encode_in_parts(const uint8_t* piece, size_t size, const uint8_t* limit, Id* out) {
    for (size_t begin = 0, end = 1; begin < size; begin = end++) {
      while (end < size && vocabulary_.joinable(piece + end - 1)) ++end;
      if (end - begin == size) return merger_.merge(piece, size, out);
      if (end - begin == 1) {
        *out++ = static_cast<Id>(vocabulary_.id(piece[begin]));
      } else {
        out = encode(piece + begin, end - begin, limit, out);
      }
    }
    return out;
  }

  const Vocabulary& vocabulary_;
  Merger<Block, Id> merger_;
  ShortCache<Block, Id> short_cache_;
  LongCache<Id> long_cache_;
};

}  // namespace tokbin
