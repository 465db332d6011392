// Makes texts and tokenizers out of a fuzzer's bytes.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include "reference.h"

namespace tokbin {

constexpr int kFamilies = static_cast<int>(Family::kSentencePiece) + 1;
constexpr int kByteFamilies = static_cast<int>(Family::kSentencePiece);

// The documents between the 0xFF bytes.
std::vector<std::string> documents_in(const std::string& bytes);

// Each byte that is not part of a character becomes one that some pattern, or NFC, tells apart.
std::string mended(const std::string& bytes);

// A well-formed tokenizer whose merges and added tokens come from `text`, so that they apply to it.
Spec spec_for(Family family, const std::string& text, FuzzedDataProvider& choices);

// Adds the merge, and its token if that is new.
void add_merge(Spec& spec, const std::string& left, const std::string& right);

// Makes some of a byte-level tokenizer's tokens internal.
void prune(Spec& spec, FuzzedDataProvider& choices);

// One wrong entry. Repeated, it reaches any table.
void damage(Spec& spec, FuzzedDataProvider& choices);

// Documents from a part of the input, and a well-formed tokenizer for them, of one of the first `families`.
struct Case {
  Case(FuzzedDataProvider& choices, int families);

  std::vector<std::string> documents;
  Spec spec;
  bool is_wide, has_markers;
  std::vector<uint8_t> for_damage;  // set aside first, since making the tokenizer may use up the input
};

// For a fuzzer that makes new tables for each input. Each would spend milliseconds on zeroing a huge page.
int without_huge_pages();

}  // namespace tokbin
