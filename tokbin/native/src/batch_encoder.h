// Takes each document through the pipeline's stages, and queues the pieces of what they leave.
#pragma once

#include "added_scan.h"
#include "nfc_scan.h"
#include "piece_queue.h"
#include "rewrite.h"

namespace tokbin {

template <class Block, class Id>
class BatchEncoder final : public Encoder {
 public:
  BatchEncoder(const Pipeline& pipeline, const Output& output)
      : pipeline_(pipeline), queue_(pipeline.vocabulary, output) {}

  void encode(const Batch& batch, void* ids, int64_t* ends) override {
    queue_.start(static_cast<Id*>(ids), ends, batch.end());
    for (size_t document = 0; document < batch.documents(); ++document) {
      take_out_tokens<0>(batch.bounds[document], batch.bounds[document + 1], true);
      queue_.end_document(batch.bounds[document + 1]);
    }
    queue_.drain(batch.end());
    for (std::vector<uint8_t>& copy : copies_) {
      if (copy.capacity() > kLargestCopyKept) std::vector<uint8_t>().swap(copy);
    }
  }

 private:
  using Text = const uint8_t*;
  static constexpr size_t kStages = 2, kLargestCopyKept = 16 << 20;

  template <size_t kStage>
  void take_out_tokens(Text begin, Text end, bool at_start) {
    const Text rest = scan_added<Block>(pipeline_.stages[kStage].added, begin, end, queue_.limit(),
                                        [&](const AddedToken& token, Text done, Text first, Text last) {
                                          change<kStage>(done, first, at_start && done == begin);
                                          queue_.add_token(token.id, first, last);
                                        });
    change<kStage>(rest, end, at_start && rest == begin);
  }

  template <size_t kStage>
  void change(Text begin, Text end, bool at_start) {
    if (begin == end) return;
    const Stage& stage = pipeline_.stages[kStage];
    std::vector<uint8_t>& copy = copies_[kStage];
    const bool is_rewritten = stage.rewrite == Rewrite::kNfc ? to_nfc<Block>(begin, end, queue_.limit(), copy)
                              : stage.rewrite == Rewrite::kSpaces && marks_to_spaces(begin, end, copy);
    const bool if_missing =
        stage.prefix == Prefix::kIfMissing || (stage.prefix == Prefix::kIfMissingAtStart && at_start);
    if (stage.prefix == Prefix::kAlways || (if_missing && (is_rewritten ? copy[0] : *begin) != ' ')) {
      if (!is_rewritten) copy.clear();
      copy.insert(copy.begin(), ' ');
      if (!is_rewritten) copy.insert(copy.end(), begin, end);
    } else if (!is_rewritten) {
      return go_on<kStage>(begin, end, at_start);
    }

    const size_t size = copy.size();
    copy.resize(size + kBlockSize);  // so that its last pieces need no special care
    const Text limit = queue_.limit();
    queue_.switch_buffer(begin, copy.data() + copy.size());
    go_on<kStage>(copy.data(), copy.data() + size, at_start);
    queue_.switch_buffer(copy.data() + size, limit);
  }

  template <size_t kStage>
  void go_on(Text begin, Text end, bool at_start) {
    if constexpr (kStage + 1 < kStages) {
      take_out_tokens<kStage + 1>(begin, end, at_start);
    } else {
      with_family(pipeline_.family, [&](auto pattern) { queue_pieces<decltype(pattern)>(begin, end); });
    }
  }

  template <class Pattern>
  [[gnu::noinline]] void queue_pieces(Text begin, Text end) {
    split<Block, Pattern>(begin, end, queue_.limit(), queue_);
  }

  const Pipeline& pipeline_;
  PieceQueue<Block, Id> queue_;
  std::vector<uint8_t> copies_[kStages];
};

template <class Block>
std::unique_ptr<Encoder> make_encoder(const Pipeline& pipeline, const Output& output) {
  if (output.id_size == 2) return std::unique_ptr<Encoder>(new BatchEncoder<Block, uint16_t>(pipeline, output));
  return std::unique_ptr<Encoder>(new BatchEncoder<Block, uint32_t>(pipeline, output));
}

}  // namespace tokbin
