// Turns one piece into ids by the cheapest means: a cache, cutting it into cacheable parts, or merging.
#pragma once

#include "cut_log.h"
#include "long_cache.h"
#include "merge.h"
#include "short_cache.h"

namespace tokbin {

template <class Block, class Id, size_t kMostAhead>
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

  // Pieces of ordinary size are best encoded many at once: announce each, then prepare(), then write() each.
  void announce(size_t number, const uint8_t* piece, size_t size, const uint8_t* limit) {
    Ahead& ahead = ahead_[number];
    ahead.piece = piece;
    ahead.size = size;
    ahead.end = nullptr;
    if (size > kLongestAhead || vocabulary_.fewest() || vocabulary_.unmerged(piece, size)) return;
    if (size > kLongestShort) {
      ahead.hash = LongCache<Id>::hash(piece, size);
      ahead.end = long_cache_.find(ahead.hash, piece, size, ahead.ids);
      if (!ahead.end && is_new(ahead.hash)) long_ones_.add(vocabulary_, piece, size, number);
      return;
    }
    ahead.key = short_key(piece, size, limit);
    if (const auto* entry = short_cache_.bucket(ahead.key).find(ahead.key)) {
      ahead.end = entry->write(ahead.ids);
    } else if (is_new(Block::hash(ahead.key))) {
      short_ones_.add(vocabulary_, piece, size, number);
    }
  }

  void prepare() {
    short_ones_.finish(vocabulary_, [&](size_t number, const auto& merging) {
      Ahead& ahead = ahead_[number];
      short_cache_.bucket(ahead.key).add(ahead.key, ahead.ids, collect(merging, ahead));
    });
    long_ones_.finish(vocabulary_, [&](size_t number, const auto& merging) {
      Ahead& ahead = ahead_[number];
      long_cache_.add(ahead.hash, ahead.piece, ahead.size, ahead.ids, collect(merging, ahead));
    });
    ++round_;
  }

  Id* write(size_t number, const uint8_t* limit, const CutLog& cuts, Id* out) {
    const Ahead& ahead = ahead_[number];
    if (!ahead.end) return encode(ahead.piece, ahead.size, limit, &cuts, out);
    return copy_ids(ahead.ids, ahead.end, out);
  }

  // Copies in whole chunks, and so reads and writes past the ends.
  static Id* copy_ids(const Id* begin, const Id* end, Id* out) {
    Id* const out_end = out + (end - begin);
    do {
      std::memcpy(out, begin, kChunk * sizeof(Id));
      out += kChunk;
    } while ((begin += kChunk) < end);
    return out_end;
  }

  static constexpr size_t kChunk = 32;

 private:
  static constexpr size_t kLongestAhead = 31;

  struct Ahead {
    ShortKey key;
    uint64_t hash;
    const uint8_t* piece;
    size_t size;
    Id* end;  // of the ids, once they are known
    Id ids[kChunk];
  };

  // A piece that is announced twice is merged once, and then found in a cache.
  bool is_new(uint64_t hash) {
    const auto mark = static_cast<uint32_t>(hash + round_);
    return std::exchange(announced_[hash % std::size(announced_)], mark) != mark;
  }

  template <class Merged>
  size_t collect(const Merged& merging, Ahead& ahead) const {
    Id* end = ahead.ids;
    merging.each_token([&](uint32_t token) { end = vocabulary_.write(token, end); });
    ahead.end = end;
    return static_cast<size_t>(end - ahead.ids);
  }

  // Writes the ids and returns their end. Without `cuts`, the piece is known to be a part of a larger one.
  [[gnu::noinline]] Id* encode(const uint8_t* piece, size_t size, const uint8_t* limit, const CutLog* cuts,
                               Id* out) {
    // Its ids depend on whether it is whole, so no cache may hold them.
    if (const auto id = vocabulary_.unmerged(piece, size)) {
      if (!cuts || cuts->has(piece) || cuts->has(piece + size)) return merge_alone(piece, size, out);
      *out = static_cast<Id>(*id);
      return out + 1;
    }
    if (size > LongCache<Id>::kLongest) return encode_in_parts(piece, size, limit, out);
    if (size > kLongestShort) return encode_long(piece, size, limit, out);

    const ShortKey key = short_key(piece, size, limit);
    Bucket& bucket = short_cache_.bucket(key);
    if (const auto* entry = bucket.find(key)) return entry->write(out);
    Id* end = merge_alone(piece, size, out);
    bucket.add(key, out, static_cast<size_t>(end - out));
    return end;
  }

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
      if (end - begin == size) return merge_alone(piece, size, out);
      if (end - begin == 1) {
        out = vocabulary_.write(piece[begin], out);  // a dropped byte never stands alone
      } else {
        out = encode(piece + begin, end - begin, limit, nullptr, out);
      }
    }
    return out;
  }

  [[gnu::noinline]] Id* merge_alone(const uint8_t* piece, size_t size, Id* out) const {
    if (const auto& fewest = vocabulary_.fewest()) {
      fewest->encode(piece, size, [&](uint32_t id) { *out++ = static_cast<Id>(id); });
    } else {
      merge<Block>(vocabulary_, piece, size, [&](uint32_t token) { out = vocabulary_.write(token, out); });
    }
    return out;
  }

  const Vocabulary& vocabulary_;
  ShortCache<Block, Id> short_cache_;
  LongCache<Id> long_cache_;

  Ahead ahead_[kMostAhead];
  MergingTogether<Block, kLongestShort + 1, kMostAhead> short_ones_;
  MergingTogether<Block, kLongestAhead + 1, kMostAhead> long_ones_;
  uint32_t announced_[512] = {}, round_ = 0;
};

}  // namespace tokbin
