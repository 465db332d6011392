// Finds the few characters that NFC may change. Nearly all text has none, and is only read.
#pragma once

#include "block.h"
#include "nfc.h"

namespace tokbin {

// The lead bytes of all marks, joiners and removed characters, and of some others. That leaves out ASCII,
// Latin up to U+02FF, everyday Cyrillic, Han and Hangul syllables.
template <class Block>
Mask leads_for_nfc(const Block& block) {
  const Mask leads = block.between(0xCC, 0xF0);
  if (!leads) return 0;
  const Mask cyrillic = block.between(0xCF, 0xD1), han = block.between(0xE4, 0xE9);
  const Mask hangul = block.between(0xEB, 0xEE) | (block.equal(0xEA) & block.between(0xB0, 0xBF) >> 1);
  return leads & ~(cyrillic | han | hangul);
}

// Replaces `out` with the text's normal form, at most three times as long, and returns true. If the text is
// in that form already, returns false and leaves `out` alone. Bytes up to `limit` may be read.
template <class Block>
bool to_nfc(const uint8_t* begin, const uint8_t* end, const uint8_t* limit, std::vector<uint8_t>& out) {
  const NfcTables& tables = NfcTables::get();
  NfcRewriter rewriter(begin, end, out);
  const uint8_t* last = begin;  // the last character looked up, and its rank
  unsigned last_rank = 0;

  for (const uint8_t *block = begin, *next; block != end; block = next) {
    const size_t size = std::min(bytes_between(block, end), kBlockSize);
    next = block + size;
    Mask leads = leads_for_nfc(load_block<Block>(block, limit)) & first_bits(size);
    for (; leads; leads = without_lowest(leads)) {
      const uint8_t* at = block + lowest(leads);
      const unsigned traits = tables.traits(code_point(at)), rank = traits & kMarkRank;
      // One branch that is seldom taken: whether a Thai or Hindi character is a mark cannot be predicted.
      const bool disordered =
          (rank != 0) & (rank < last_rank) & (bytes_between(last, at) == char_size(*last));
      last = at;
      last_rank = rank;
      if (unlikely(disordered | (traits >= kJoiner))) {
        if (const uint8_t* settled = rewriter.settle(at)) {
          next = settled;
          break;
        }
      }
    }
  }
  return rewriter.finish();
}

}  // namespace tokbin
