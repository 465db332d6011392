// Cuts raw text into words and caches their ids, so that only a new word meets the normalizer and the model.
#pragma once

#include "added_scan.h"
#include "kernel.h"
#include "long_cache.h"
#include "short_cache.h"

namespace tokbin {

template <class Block, class Id>
class WordEncoder final : public Encoder {
 public:
  WordEncoder(const WordPipeline& pipeline, const Output& output)
      : added_(pipeline.added), model_(*pipeline.model), output_(output) {}

  void encode(const Batch& batch, void* ids, int64_t* ends) override {
    out_ = static_cast<Id*>(ids);
    limit_ = batch.end();
    for (size_t document = 0; document < batch.documents(); ++document) {
      const Text end = batch.bounds[document + 1];
      if (output_.bos) *out_++ = static_cast<Id>(*output_.bos);
      const Text rest = scan_added<Block>(added_, batch.bounds[document], end, limit_,
                                          [&](const AddedToken& token, Text done, Text first, Text) {
                                            split(done, first);
                                            *out_++ = static_cast<Id>(token.id);
                                          });
      split(rest, end);
      if (output_.eos) *out_++ = static_cast<Id>(*output_.eos);
      ends[document] = out_ - static_cast<Id*>(ids);
    }
    if (scratch_.text.capacity() + scratch_.codes.capacity() > kLongestKept) scratch_ = {};
  }

 private:
  using Text = const uint8_t*;
  using Bucket = typename ShortCache<Block, Id>::Bucket;
  static constexpr size_t kQueue = 256, kCapacity = kQueue + 2 * kBlockSize, kLongestKept = 1 << 20;

  void split(Text begin, Text end) {
    begin_ = begin;
    size_t n_starts = 0, n_ends = 0;
    Mask earlier_solid = 0, earlier_marks = 0;
    for (size_t at = 0, size = bytes_between(begin, end); at <= size; at += kBlockSize) {
      const Block block = load_block<Block>(begin + at, limit_);
      const Mask white = block.equal(' ') | block.between('\t', '\n') | block.equal('\r');
      const Mask solid = ~white & first_bits(size - at), after_solid = after(solid, earlier_solid);
      // The model would make these cuts itself. Made here, they leave words that recur.
      Mask cuts = 0;
      if (model_.cuts_at_punctuation) {
        const Mask marks =
            block.between('!', '/') | block.between(':', '@') | block.between('[', '`') | block.between('{', '~');
        cuts = marks | after(marks, earlier_marks);
        earlier_marks = marks;
      }
      if (model_.cuts_at_han && block.non_ascii()) {  // U+4E00 to U+9FFF
        const Mask han = block.between(0xE5, 0xE9) | (block.equal(0xE4) & block.between(0xB8, 0xBF) >> 1);
        cuts |= han | han << 3;
      }
      n_starts += list(begin + at, solid & (~after_solid | cuts), starts_ + n_starts);
      n_ends += list(begin + at, after_solid & (~solid | cuts), ends_ + n_ends);
      earlier_solid = solid;
      if (n_ends >= kQueue) {
        write(n_ends);
        n_starts -= n_ends;
        if (n_starts) starts_[0] = starts_[n_ends];
        n_ends = 0;
      }
    }
    write(n_ends);
  }

  // Writes in eights, since a branch for each place would often be mispredicted.
  [[gnu::always_inline]] static size_t list(Text block, Mask places, Text* slot) {
    const size_t count = count_bits(places);
    for (; places; slot += 8) {
      for (size_t i = 0; i < 8; ++i, places = without_lowest(places)) {
        slot[i] = block + lowest(places | bit(kBlockSize - 1));
      }
    }
    return count;
  }

  [[gnu::noinline]] void write(size_t count) {
    for (size_t word = 0; word < count; ++word) {
      keys_[word] = short_key(starts_[word], bytes_between(starts_[word], ends_[word]), limit_);
      buckets_[word] = &short_cache_.bucket(keys_[word]);
      __builtin_prefetch(buckets_[word]);
    }
    Id* out = out_;
    for (size_t word = 0; word < count; ++word) {
      const auto& entry = buckets_[word]->first;
      out = unlikely(!Block::same(entry.key, keys_[word])) ? write_rare(word, out) : entry.write(out);
    }
    out_ = out;
  }

  [[gnu::noinline]] Id* write_rare(size_t word, Id* out) {
    if (const auto* entry = buckets_[word]->find(keys_[word])) return entry->write(out);
    const Text begin = starts_[word];
    const size_t size = bytes_between(begin, ends_[word]);
    const bool may_be_kept = size <= LongCache<Id>::kLongest;
    const uint64_t hash = may_be_kept ? LongCache<Id>::hash(begin, size) : 0;
    if (Id* end = may_be_kept ? long_cache_.find(hash, begin, size, out) : nullptr) return end;

    scratch_.ids.clear();
    const bool is_fixed = model_.encode({begin, ends_[word], begin != begin_ && begin[-1] == ' '}, scratch_);
    const size_t count = scratch_.ids.size();
    for (size_t i = 0; i < count; ++i) out[i] = static_cast<Id>(scratch_.ids[i]);
    if (is_fixed && size <= kLongestShort && count <= ShortCache<Block, Id>::kMostIds) {
      buckets_[word]->add(keys_[word], out, count);
    } else if (is_fixed && may_be_kept && count <= LongCache<Id>::kLongest) {
      long_cache_.add(hash, begin, size, out, count);
    }
    return out + count;
  }

  const AddedTokens& added_;
  const WordModel& model_;
  const Output output_;
  ShortCache<Block, Id> short_cache_;
  LongCache<Id> long_cache_;
  WordScratch scratch_;

  Text begin_, limit_;  // of the stretch in hand, and of the batch
  Id* out_;
  Text starts_[kCapacity], ends_[kCapacity];
  ShortKey keys_[kCapacity];
  Bucket* buckets_[kCapacity];
};

template <class Block>
std::unique_ptr<Encoder> make_word_encoder(const WordPipeline& pipeline, const Output& output) {
  if (output.id_size == 2) return std::unique_ptr<Encoder>(new WordEncoder<Block, uint16_t>(pipeline, output));
  return std::unique_ptr<Encoder>(new WordEncoder<Block, uint32_t>(pipeline, output));
}

}  // namespace tokbin
