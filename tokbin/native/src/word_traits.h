// What BERT's steps and a character map ask about a character, as the reference answers it.
#pragma once

#include "unicode.h"

namespace tokbin {

// scripts/generate_word_tables.py defines them all.
enum WordTrait : uint16_t {
  kPartsWords = 1,
  kPunctuation = 2,
  kUnclean = 4,
  kHan = 8,
  kAccent = 16,
  // The rest are for grapheme clusters, by Unicode's annex 29.
  kControl = 32,
  kJoinsPrevious = 64,  // Extend, SpacingMark and ZWJ
  kPrepend = 128,
  kPictograph = 256,
  kExtend = 512,
  kConsonant = 1024,
  kLinker = 2048,
  kInConjunct = 4096,
};

class WordTraits {
 public:
  static const WordTraits& get();

  uint16_t of(uint32_t code) const { return traits_[code]; }
  uint32_t lower(uint32_t code) const { return code < lower_.size() ? lower_[code] : code; }

 private:
  WordTraits();

  std::vector<uint16_t> traits_;
  std::vector<uint32_t> lower_;
};

}  // namespace tokbin
