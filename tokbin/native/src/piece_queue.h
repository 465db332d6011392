// Queues a few hundred pieces, across documents, then looks them all up, so that waits for memory overlap.
// Each piece ends where the next one starts.
#pragma once

#include "kernel.h"
#include "piece_encoder.h"
#include "splitter.h"

namespace tokbin {

template <class Block, class Id>
class PieceQueue {
 public:
  PieceQueue(const Vocabulary& vocabulary, const Output& output)
      : vocabulary_(vocabulary), output_(output), pieces_(vocabulary) {}

  void start(Id* ids, int64_t* ends, const uint8_t* limit) {
    ids_ = ids;
    out_ = with_marker(ids, output_.bos);
    ends_ = ends;
    limit_ = limit;
    queued_ = n_events_ = 0;
    cut_log_.clear();
  }

  const uint8_t* limit() const { return limit_; }

  [[gnu::always_inline]] void add_pieces(const Places& places) {
    const Mask cuts = places.cuts_to_try ? cuts_that_hold(places) : 0;
    enqueue(places.block, places.starts | cuts);
    if (queued_ >= kQueue) drain_but_last();
  }

  // The token's text is queued as a piece too, to end the one before it.
  void add_token(uint32_t id, const uint8_t* begin, const uint8_t* end) {
    events_[n_events_++] = {static_cast<uint32_t>(queued_), id};
    starts_[queued_++] = begin;
    if (queued_ >= kQueue || n_events_ == kQueue) drain(end);
  }

  void end_document(const uint8_t* end) {
    events_[n_events_++] = {static_cast<uint32_t>(queued_), std::nullopt};
    if (n_events_ == kQueue) drain(end);
  }

  // Writes all that is queued, whose text ends at `end`.
  void drain(const uint8_t* end) {
    write_to(end);
    cut_log_.clear();
  }

  // What follows lies in another buffer, which ends at `limit`.
  void switch_buffer(const uint8_t* end, const uint8_t* limit) {
    drain(end);
    limit_ = limit;
  }

 private:
  using Bucket = typename ShortCache<Block, Id>::Bucket;
  static_assert(ShortCache<Block, Id>::kWrites < Encoder::kSpareIds);

  // Long enough to hide a trip to memory, short enough for its cache lines to stay near.
  static constexpr size_t kQueue = 192, kCapacity = kQueue + kBlockSize + 1;

  [[gnu::always_inline]] Mask cuts_that_hold(const Places& places) {
    const Seams& seams = vocabulary_.seams();
    Mask cuts = 0;
    for (Mask rest = places.cuts_to_try & ~places.between_wide; rest; rest = without_lowest(rest)) {
      cuts |= Mask{seams.can_cut(places.block + lowest(rest))} << lowest(rest);
    }
    for (Mask rest = places.between_wide; rest; rest = without_lowest(rest)) {
      cuts |= Mask{seams.can_cut_between_wide(places.block + lowest(rest))} << lowest(rest);
    }
    if (vocabulary_.has_unmerged() && cuts) cut_log_.add(places.block, cuts);
    return cuts;
  }

  // Writes in eights and counts afterwards, since a branch for each start would often be mispredicted.
  [[gnu::always_inline]] void enqueue(const uint8_t* block, Mask starts) {
    const uint8_t** slot = starts_ + queued_;
    queued_ += count_bits(starts);
    for (; starts; slot += 8) {
      for (size_t i = 0; i < 8; ++i, starts = without_lowest(starts)) {
        slot[i] = block + lowest(starts | bit(kBlockSize - 1));
      }
    }
  }

  // The last piece's end is not known yet, so it opens the next queue.
  void drain_but_last() {
    const uint8_t* last = starts_[--queued_];
    write_to(last);
    starts_[queued_++] = last;
    cut_log_.keep_last();
  }

  [[gnu::noinline]] void write_to(const uint8_t* end) {
    starts_[queued_] = end;
    prefetch();
    size_t piece = 0;
    Id* out = out_;
    for (size_t number = 0; number < n_events_; ++number) {
      const auto& [place, token] = events_[number];
      out = look_up(piece, place, out);
      piece = place;
      if (token) {
        *out++ = static_cast<Id>(*token);
        ++piece;
      } else {
        out = with_marker(out, output_.eos);
        *ends_++ = out - ids_;
        out = with_marker(out, output_.bos);  // the next document's; after the last it is spare
      }
    }
    out_ = look_up(piece, queued_, out);
    queued_ = n_events_ = 0;
  }

  void prefetch() {
    const size_t count = queued_;
    if (unlikely(bytes_between(starts_[count], limit_) < sizeof(ShortKey))) {
      for (size_t piece = 0; piece < count; ++piece)
        prefetch(piece, short_key(starts_[piece], size_of(piece), limit_));
      return;
    }
#pragma GCC unroll 4
    for (size_t piece = 0; piece < count; ++piece)
      prefetch(piece, overreading_key(starts_[piece], size_of(piece)));
  }

  void prefetch(size_t piece, ShortKey key) {
    const Bucket* bucket = &pieces_.short_cache().bucket(key);
    __builtin_prefetch(bucket);
    probes_[piece] = {key, bucket};
  }

  Id* look_up(size_t piece, size_t end, Id* out) {
#pragma GCC unroll 4
    for (; piece < end; ++piece) {
      const auto& entry = probes_[piece].bucket->first;
      if (unlikely(!Block::same(entry.key, probes_[piece].key))) {
        out = pieces_.encode(starts_[piece], size_of(piece), limit_, &cut_log_, out);
      } else {
        out = entry.write(out);
      }
    }
    return out;
  }

  size_t size_of(size_t piece) const { return bytes_between(starts_[piece], starts_[piece + 1]); }

  static Id* with_marker(Id* out, std::optional<uint32_t> id) {
    if (id) *out++ = static_cast<Id>(*id);
    return out;
  }

  const Vocabulary& vocabulary_;
  const Output output_;
  PieceEncoder<Block, Id> pieces_;
  CutLog cut_log_;

  const uint8_t* limit_;
  Id *ids_, *out_;
  int64_t* ends_;

  size_t queued_, n_events_;
  const uint8_t* starts_[kCapacity];
  struct {
    ShortKey key;
    const Bucket* bucket;
  } probes_[kCapacity];
  struct {
    uint32_t place;                 // the pieces queued before it
    std::optional<uint32_t> token;  // an added token, or else the end of a document
  } events_[kQueue];
};

}  // namespace tokbin
