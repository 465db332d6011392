// Queues some two thousand pieces, across documents, then looks them all up, so that waits for memory overlap.
// Each piece ends where the next one starts.
#pragma once

#include "kernel.h"
#include "piece_encoder.h"
#include "splitter.h"

namespace tokbin {

// Writes the address of each byte in `starts`, and rubbish after them, up to kBlockSize addresses in all.
// It goes in eights, since a branch for each start would often be mispredicted.
template <class Block>
[[gnu::always_inline]] inline void write_starts(const uint8_t* block, Mask starts, const uint8_t** slot) {
  for (; starts; slot += 8) {
    for (size_t i = 0; i < 8; ++i, starts = without_lowest(starts)) {
      slot[i] = block + lowest(starts | bit(kBlockSize - 1));
    }
  }
}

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
    write_starts<Block>(places.block, places.starts | cuts, starts_ + queued_);
    queued_ += count_bits(places.starts | cuts);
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

  // Long enough for dozens of misses to share their waits.
  static constexpr size_t kQueue = 2048, kCapacity = kQueue + kBlockSize + 1;
  static constexpr size_t kLead = 64;  // pieces between a prefetch and its look-up

  using Pieces = PieceEncoder<Block, Id, kCapacity>;
  static_assert(Pieces::kChunk + 1 < Encoder::kSpareIds);

  struct Event {
    uint32_t place;                 // the pieces queued before it
    std::optional<uint32_t> token;  // an added token, or else the end of a document
  };

  static constexpr size_t kDocumentEnd = kCapacity;
  struct Stop {
    const Id* staged;
    size_t piece;  // or kDocumentEnd
  };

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

  // The last piece's end is not known yet, so it opens the next queue.
  void drain_but_last() {
    const uint8_t* last = starts_[--queued_];
    write_to(last);
    starts_[queued_++] = last;
    cut_log_.keep_last();
  }

  // The ids that the short cache has at hand are staged, with a stop wherever something else belongs.
  [[gnu::noinline]] void write_to(const uint8_t* end) {
    starts_[queued_] = end;
    const size_t leading = prefetch_first();
    Stop* stop = stops_;
    Id* staged = staged_;
    size_t piece = 0;
    for (size_t number = 0; number < n_events_; ++number) {
      const Event& event = events_[number];
      look_up(piece, event.place, leading, staged, stop);
      piece = event.place + event.token.has_value();
      if (event.token) {
        if (event.place < leading) prefetch_ahead_of(event.place);
        *staged++ = static_cast<Id>(*event.token);
      } else {
        *stop++ = {staged, kDocumentEnd};
      }
    }
    look_up(piece, queued_, leading, staged, stop);
    queued_ = n_events_ = 0;
    fill_in(stop, staged);
  }

  [[gnu::noinline]] void fill_in(const Stop* last, const Id* staged_end) {
    size_t number = 0;
    for (const Stop* stop = stops_; stop != last; ++stop) {
      if (stop->piece != kDocumentEnd) pieces_.announce(number++, starts_[stop->piece], size_of(stop->piece), limit_);
    }
    pieces_.prepare();

    number = 0;
    Id* out = out_;
    const Id* copied = staged_;
    for (const Stop* stop = stops_; stop != last; copied = stop++->staged) {
      out = Pieces::copy_ids(copied, stop->staged, out);
      if (stop->piece != kDocumentEnd) {
        out = pieces_.write(number++, limit_, cut_log_, out);
      } else {
        out = with_marker(out, output_.eos);
        *ends_++ = out - ids_;
        out = with_marker(out, output_.bos);  // the next document's; after the last it is spare
      }
    }
    out_ = Pieces::copy_ids(copied, staged_end, out);
  }

  // Asks memory for the first buckets, and returns the number of pieces for which look_up() must ask further.
  size_t prefetch_first() {
    const size_t count = queued_;
    const bool may_overread = bytes_between(starts_[count], limit_) >= sizeof(ShortKey);
    const size_t first = may_overread ? std::min(count, kLead) : count;
    for (size_t piece = 0; piece < first; ++piece) {
      prefetch(piece, short_key(starts_[piece], size_of(piece), limit_));
    }
    return count - first;
  }

  [[gnu::always_inline]] void prefetch(size_t piece, ShortKey key) {
    const Bucket* bucket = &pieces_.short_cache().bucket(key);
    __builtin_prefetch(bucket);
    probes_[piece] = {key, bucket};
  }

  [[gnu::always_inline]] void prefetch_ahead_of(size_t piece) {
    prefetch(piece + kLead, overreading_key(starts_[piece + kLead], size_of(piece + kLead)));
  }

  // Prefetches alone stall once too many are under way, so they take turns with the look-ups.
  [[gnu::always_inline]] void look_up(size_t piece, size_t end, size_t leading, Id*& staged, Stop*& stop) {
#pragma GCC unroll 4
    for (const size_t last = std::min(end, leading); piece < last; ++piece) {
      prefetch_ahead_of(piece);
      look_up(piece, staged, stop);
    }
    for (; piece < end; ++piece) look_up(piece, staged, stop);
  }

  [[gnu::always_inline]] void look_up(size_t piece, Id*& staged, Stop*& stop) {
    const auto& entry = probes_[piece].bucket->first;
    if (unlikely(!Block::same(entry.key, probes_[piece].key))) {
      *stop++ = {staged, piece};
    } else {
      staged = entry.write(staged);
    }
  }

  size_t size_of(size_t piece) const { return bytes_between(starts_[piece], starts_[piece + 1]); }

  static Id* with_marker(Id* out, std::optional<uint32_t> id) {
    if (id) *out++ = static_cast<Id>(*id);
    return out;
  }

  const Vocabulary& vocabulary_;
  const Output output_;
  Pieces pieces_;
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
  Event events_[kQueue];
  Stop stops_[kCapacity + kQueue];
  Id staged_[kCapacity * ShortCache<Block, Id>::kWrites + Pieces::kChunk];
};

}  // namespace tokbin
