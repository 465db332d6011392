// Turns one piece into ids by the cheapest means: a cache, cutting it into cacheable parts, or merging.
#pragma once

#include "cut_log.h"
#include "long_cache.h"
#include "merge.h"
#include "short_cache.h"

namespace tokbin {

template <class Block, class Id>
class PieceEncoder {
 public:
  using Bucket = typename ShortCache<Block, Id>::Bucket;

  explicit PieceEncoder(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
    for (const Vocabulary::Word& word : vocabulary.words()) {
      const Id ids[ShortCache<Block, Id>::kWrites] = {static_cast<Id>(word.id)};
      short_cache_.bucket(word.key).add(word.key, ids, 1);
    }
  }

  const ShortCache<Block, Id>& short_cache() const { return short_cache_; }

  // Writes the ids and returns their end. Without `cuts`, the piece is known to be a part of a larger one.
  // Never inlined, to leave the registers to the caller's hot loop.
  [[gnu::noinline]] Id* encode(const uint8_t* piece, size_t size, const uint8_t* limit, const CutLog* cuts,
                               Id* out) {
    // Its ids depend on whether it is whole, so no cache may hold them.
    if (const auto id = vocabulary_.unmerged(piece, size)) {
      if (!cuts || cuts->has(piece) || cuts->has(piece + size)) return merge(piece, size, out);
      *out = static_cast<Id>(*id);
      return out + 1;
    }
    if (size > LongCache<Id>::kLongest) return encode_in_parts(piece, size, limit, out);
    if (size > kLongestShort) return encode_long(piece, size, limit, out);

    const ShortKey key = short_key(piece, size, limit);
    Bucket& bucket = short_cache_.bucket(key);
    if (const auto* entry = bucket.find(key)) return entry->write(out);
    Id* end = merge(piece, size, out);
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
      while (end < size && !vocabulary_.seams().can_cut(piece + end)) ++end;
      if (end - begin == size) return merge(piece, size, out);
      if (end - begin == 1) {
        *out++ = static_cast<Id>(vocabulary_.id(piece[begin]));  // a dropped byte never stands alone
      } else {
        out = encode(piece + begin, end - begin, limit, nullptr, out);
      }
    }
    return out;
  }

  [[gnu::noinline]] Id* merge(const uint8_t* piece, size_t size, Id* out) const {
    Merger<Block>::merge(vocabulary_, piece, size,
                         [&](uint32_t token) { *out++ = static_cast<Id>(vocabulary_.id(token)); });
    return out;
  }

  const Vocabulary& vocabulary_;
  ShortCache<Block, Id> short_cache_;
  LongCache<Id> long_cache_;
};

}  // namespace tokbin
