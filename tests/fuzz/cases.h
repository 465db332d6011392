// Makes texts and tokenizers out of a fuzzer's bytes.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include "reference.h"

namespace tokbin {

constexpr int kFamilies = static_cast<int>(Family::kSentencePiece) + 1;

// The documents between the 0xFF bytes.
std::vector<std::string> documents_in(const std::string& bytes);

// Each byte that is not part of a character becomes one that some pattern, or NFC, tells apart.
std::string mended(const std::string& bytes);

// A well-formed tokenizer whose merges and added tokens come from `text`, so that they apply to it.
Spec spec_for(Family family, const std::string& text, FuzzedDataProvider& choices);

// Adds the merge, and its token if that is new.
void add_merge(Spec& spec, const std::string& left, const std::string& right);

}  // namespace tokbin
