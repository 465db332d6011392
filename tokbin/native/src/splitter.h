// Walks a text a block at a time, and finds where its pieces start and where they may be worth cutting.
#pragma once

#include "families.h"

namespace tokbin {

struct Places {
  const uint8_t* block;
  Mask starts;
  // Inside pieces. A word in another script or a CJK clause is often seen once, but its parts repeat.
  Mask cuts_to_try;
  Mask between_wide;  // those of them with characters of three bytes or more on both sides
};

// The text [begin, end) is valid UTF-8 and not empty. Bytes up to `limit` may be read, to no effect.
template <class Block, class Pattern, class Sink>
[[gnu::always_inline]] inline void split(const uint8_t* begin, const uint8_t* end, const uint8_t* limit,
                                         Sink& sink) {
  constexpr bool kHasPattern = !std::is_same_v<Pattern, Unsplit>;
  const TraitTable& table = std::is_same_v<Pattern, Kimi> ? TraitTable::with_han() : TraitTable::get();
  Classifier<Block, kHasPattern> classifier;
  Scan<Block> scan(table, end);
  for (const uint8_t* text = begin;; text += kStep) {
    const size_t remaining = bytes_between(text, end);
    const Classes is = classifier.classify(table, text, remaining, limit);
    scan.move_to(text, is.tail);
    Mask starts = text == begin, cuts = is.lead;
    if constexpr (kHasPattern) {
      starts |= Pattern::starts(is, scan);
    } else {
      cuts = Pattern::likely_cuts(is, scan);
    }
    const bool is_last = remaining <= kBlockSize;
    const Mask owned = first_bits(is_last ? remaining : kStep) & ~is.tail;
    cuts &= owned & ~starts;
    const Mask after_wide = scan.after(is.tail & scan.after(is.tail));
    sink.add_pieces(Places{text, starts & owned, cuts, cuts & is.lead_of_three & after_wide});
    if (is_last) return;
  }
}

}  // namespace tokbin
