// Encodes a batch: queues a few hundred pieces, across documents, then looks them all up.
#pragma once

#include "kernel.h"
#include "piece_encoder.h"
#include "split_gpt2.h"

namespace tokbin {

template <class Block, template <class> class Family, class Id>
class BatchEncoder final : public Encoder {
 public:
  BatchEncoder(const Vocabulary& vocabulary, const Output& output)
      : vocabulary_(vocabulary), output_(output), pieces_(vocabulary) {}

  void encode(const Batch& batch, void* ids, int64_t* ends) override {
    const ClassTable& table = ClassTable::get();
    limit_ = batch.end();
    ids_ = static_cast<Id*>(ids);
    out_ = with_marker(ids_, output_.bos);
    ends_ = ends;
    queued_ = closed_ = 0;

    for (size_t document = 0; document < batch.documents(); ++document) {
      const uint8_t* end = batch.bounds[document + 1];
      Splitter<Block, Family> splitter(table, batch.bounds[document], end, limit_);
      while (!splitter.done()) {
        const Mask starts = splitter.advance();
        enqueue(splitter.window().text, starts | cuts(splitter.window(), batch.begin()));
        if (queued_ >= kQueue) drain_but_last();
      }
      closes_[closed_++] = queued_;
      if (closed_ == kQueue) drain_to(end);
    }
    drain_to(limit_);
  }

 private:
  using Bucket = typename ShortCache<Block, Id>::Bucket;
  static_assert(ShortCache<Block, Id>::kWrites < kSpareIds);

  // Long enough to hide a trip to memory, short enough for its cache lines to stay near.
  static constexpr size_t kQueue = 192, kCapacity = kQueue + kBlockSize + 1;

  // Outside ASCII a piece is often a long word or a whole clause, seen once. Cut before each character that
  // no merge reaches across, it becomes parts that the short cache knows.
  Mask cuts(const Window& window, const uint8_t* batch_begin) const {
    Mask found = 0;
    for (Mask rest = window.now.lead & ~Mask{window.text == batch_begin}; rest; rest = without_lowest(rest)) {
      const size_t at = lowest(rest);
      found |= Mask{!vocabulary_.joinable(window.text + at - 1)} << at;
    }
    return found;
  }

  // Writes in eights and counts afterwards, since a branch for each start would often be mispredicted.
  void enqueue(const uint8_t* block, Mask starts) {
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
    drain_to(last);
    starts_[queued_++] = last;
  }

  [[gnu::noinline]] void drain_to(const uint8_t* end) {
    starts_[queued_] = end;
    prefetch();
    size_t piece = 0;
    for (size_t document = 0; document < closed_; piece = closes_[document++]) {
      out_ = with_marker(look_up(piece, closes_[document], out_), output_.eos);
      *ends_++ = out_ - ids_;
      out_ = with_marker(out_, output_.bos);  // the next document's; after the last it is spare
    }
    out_ = look_up(piece, queued_, out_);
    queued_ = closed_ = 0;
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
        out = pieces_.encode(starts_[piece], size_of(piece), limit_, out);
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

  const uint8_t* limit_;
  Id *ids_, *out_;
  int64_t* ends_;

  size_t queued_, closed_;
  const uint8_t* starts_[kCapacity];
  struct {
    ShortKey key;
    const Bucket* bucket;
  } probes_[kCapacity];
  size_t closes_[kQueue];  // for each document that ends in the queue, the pieces queued by then
};

template <class Block>
std::unique_ptr<Encoder> make_encoder(const Vocabulary& vocabulary, const Output& output) {
  if (output.id_size == 2) {
    return std::unique_ptr<Encoder>(new BatchEncoder<Block, Gpt2Split, uint16_t>(vocabulary, output));
  }
  return std::unique_ptr<Encoder>(new BatchEncoder<Block, Gpt2Split, uint32_t>(vocabulary, output));
}

}  // namespace tokbin
