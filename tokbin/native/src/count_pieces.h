// Feeds a PieceCounter from the splitter.
#pragma once

#include "kernel.h"
#include "splitter.h"

namespace tokbin {

template <class Block>
class CountingQueue {
 public:
  CountingQueue(PieceCounter& counter, const uint8_t* limit) : counter_(counter), limit_(limit) {}

  [[gnu::always_inline]] void add_pieces(const Places& places) {
    for (Mask rest = places.starts; rest; rest = without_lowest(rest)) starts_[queued_++] = places.block + lowest(rest);
    if (queued_ < kQueue) return;
    counter_.add(starts_, queued_ - 1, limit_);
    starts_[0] = starts_[std::exchange(queued_, 1) - 1];  // its end is not known yet
  }

  void finish() {
    starts_[queued_] = limit_;
    counter_.add(starts_, queued_, limit_);
  }

 private:
  static constexpr size_t kQueue = 512;

  PieceCounter& counter_;
  const uint8_t *limit_, *starts_[kQueue + kBlockSize + 1];
  size_t queued_ = 0;
};

template <class Block>
void count_pieces(Family family, const Batch& batch, PieceCounter& counter) {
  CountingQueue<Block> queue(counter, batch.end());
  with_family(family, [&](auto pattern) {
    for (size_t document = 0; document < batch.documents(); ++document) {
      const uint8_t *begin = batch.bounds[document], *end = batch.bounds[document + 1];
      if (begin != end) split<Block, decltype(pattern)>(begin, end, batch.end(), queue);
    }
  });
  queue.finish();
}

}  // namespace tokbin
