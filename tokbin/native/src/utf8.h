// UTF-8 validation with masks: each lead byte says what must follow it.
#pragma once

#include "block.h"
#include "kernel.h"

namespace tokbin {

template <class Block>
bool is_utf8(const uint8_t* text, size_t size) {
  struct Leads {
    Mask two_or_more, three_or_more, four, e0, ed, f0, f4;
  };
  Leads earlier{};
  Mask wrong = 0;
  // Runs one block past a text that fills its last, so that a character cut short always meets a zero.
  for (size_t at = 0; at <= size; at += kBlockSize) {
    const Block block = load_block<Block>(text + at, text + size);
    if ((block.non_ascii() | earlier.two_or_more) == 0) continue;

    const Leads leads{block.between(0xC2, 0xF4), block.between(0xE0, 0xF4), block.between(0xF0, 0xF4),
                      block.equal(0xE0),         block.equal(0xED),         block.equal(0xF0),
                      block.equal(0xF4)};
    const Mask tails = block.between(0x80, 0xBF);
    const Mask below_90 = block.between(0x80, 0x8F);
    const Mask below_a0 = block.between(0x80, 0x9F);
    const Mask expected_tails = after(leads.two_or_more, earlier.two_or_more) |
                                after(leads.three_or_more, earlier.three_or_more, 2) |
                                after(leads.four, earlier.four, 3);
    wrong |= tails ^ expected_tails;
    wrong |= block.non_ascii() & ~(tails | leads.two_or_more);  // bytes that UTF-8 never uses
    wrong |= after(leads.e0, earlier.e0) & below_a0;            // overlong
    wrong |= after(leads.f0, earlier.f0) & below_90;            // overlong
    wrong |= after(leads.ed, earlier.ed) & ~below_a0;           // a surrogate
    wrong |= after(leads.f4, earlier.f4) & ~below_90;           // beyond U+10FFFF
    earlier = leads;
  }
  return wrong == 0;
}

template <class Block>
ptrdiff_t first_invalid_utf8(const Batch& batch) {
  // One pass over all the text settles the usual case, however short the documents are.
  bool valid = is_utf8<Block>(batch.begin(), bytes_between(batch.begin(), batch.end()));
  for (const uint8_t* bound : batch.bounds) valid &= bound == batch.end() || (*bound & 0xC0) != 0x80;
  if (valid) return -1;

  for (size_t document = 0; document < batch.documents(); ++document) {
    const uint8_t* begin = batch.bounds[document];
    if (!is_utf8<Block>(begin, bytes_between(begin, batch.bounds[document + 1]))) {
      return static_cast<ptrdiff_t>(document);
    }
  }
  return -1;
}

}  // namespace tokbin
