// BPE for a piece of any length, in linear time.
#pragma once

#include "vocabulary.h"

namespace tokbin {

std::vector<uint32_t> merge_long(const Vocabulary& vocabulary, const uint8_t* piece, size_t size);

}  // namespace tokbin
