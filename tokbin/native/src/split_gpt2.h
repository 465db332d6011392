// GPT-2's split pattern:  's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
#pragma once

#include "splitter.h"

namespace tokbin {

template <class Block>
class Gpt2Split {
 public:
  Mask starts(const Window& window, const ClassTable& table) {
    const Classes &now = window.now, &earlier = window.earlier;
    const Mask solid_runs = run_starts(now.letter, earlier.letter) | run_starts(now.number, earlier.number) |
                            run_starts(now.other, earlier.other);
    // A run takes the space before it, which therefore leaves its own run; so does any last white character.
    const Mask starts = (solid_runs & ~after(now.space, earlier.space)) |
                        run_starts(now.white, earlier.white) | white_before_solid(window, table);
    return with_contractions(starts, window);
  }

 private:
  static Mask run_starts(Mask mask, Mask earlier) { return mask & ~after(mask, earlier); }

  static Mask white_before_solid(const Window& window, const ClassTable& table) {
    const Classes& now = window.now;
    const Mask white_chars = now.white & ~now.tail;
    Mask found = white_chars & (now.letter | now.number | now.other) >> 1;
    // That shift sees neither past a multi-byte character nor past the block.
    for (Mask rest = white_chars & (now.lead | bit(kBlockSize - 1)); rest; rest = without_lowest(rest)) {
      const size_t at = lowest(rest), next = at + char_size(window.text[at]);
      found |= Mask{next < window.remaining && table.of(window.text + next) != kWhite} << at;
    }
    return found;
  }

  // An apostrophe that starts a piece keeps the letters of a contraction, and the piece ends with them.
  Mask with_contractions(Mask starts, const Window& window) {
    starts = (starts & ~joined_in_next_) | started_in_next_;
    joined_in_next_ = started_in_next_ = 0;
    for (Mask rest = starts & window.now.apostrophe; rest; rest = without_lowest(rest)) {
      const size_t at = lowest(rest), size = contraction_size(window.text + at, window.remaining - at);
      if (size == 0) continue;
      starts &= ~after(bit(at), 0);
      joined_in_next_ = after(0, bit(at));
      if (at + size == window.remaining) continue;
      starts |= after(bit(at), 0, size);
      started_in_next_ = after(0, bit(at), size);
    }
    return starts;
  }

  static size_t contraction_size(const uint8_t* apostrophe, size_t remaining) {
    const int first = remaining > 1 ? apostrophe[1] : 0, second = remaining > 2 ? apostrophe[2] : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    if (((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l')) return 3;
    return 0;
  }

  Mask joined_in_next_ = 0, started_in_next_ = 0;  // a contraction's reach into the next block
};

}  // namespace tokbin
