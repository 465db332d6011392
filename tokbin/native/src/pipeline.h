// All that the kernel knows of a tokenizer. Immutable, so threads share one.
#pragma once

#include "added_tokens.h"
#include "vocabulary.h"

namespace tokbin {

enum class Family { kGpt2, kSmolLm, kCl100k, kQwen2, kQwen35, kO200k, kTekken, kKimi, kDeepSeek, kSentencePiece };

// SentencePiece writes a space as U+2581. The kernel does the reverse, which leaves most text as it is.
enum class Rewrite {
  kNothing,
  kNfc,
  kSpaces,  // U+2581 becomes a space
};

// When a space is put before a stretch of text between added tokens.
enum class Prefix {
  kNever,
  kAlways,
  kIfMissing,
  kIfMissingAtStart,  // of the document
};

// Added tokens are taken out, and what lies between them is changed.
struct Stage {
  AddedTokens added;
  Rewrite rewrite = Rewrite::kNothing;
  Prefix prefix = Prefix::kNever;
};

struct Pipeline {
  Vocabulary vocabulary;
  Family family;
  std::array<Stage, 2> stages;  // the normalizer's, then the pre-tokenizer's

  uint32_t largest_id() const {
    return std::max({vocabulary.largest_id(), stages[0].added.largest_id(), stages[1].added.largest_id()});
  }

  // The most ids that a byte of text can give: NFC may triple it, and each byte may get a prefix.
  size_t most_ids_a_byte() const {
    size_t most = 1;
    for (const Stage& stage : stages) {
      most *= (stage.rewrite == Rewrite::kNfc ? 3 : 1) + (stage.prefix != Prefix::kNever);
    }
    return most;
  }
};

}  // namespace tokbin
