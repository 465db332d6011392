// Finds where a document's pieces start, a block at a time. It knows nothing of vocabularies.
//
// The splitter turns a block into masks of character classes. A Family (see split_gpt2.h) stands for one
// split pattern and turns those into a mask of starts.
#pragma once

#include "block.h"
#include "unicode.h"

namespace tokbin {

// All the bytes of a character carry its class. Bytes past the document's end carry none.
struct Classes {
  Mask letter, number, white, other;
  Mask space, apostrophe;  // parts of white and of other
  Mask lead;               // first bytes of multi-byte characters
  Mask tail;               // their remaining bytes
};

// What a Family sees of one block.
struct Window {
  const uint8_t* text;
  size_t remaining;  // bytes from `text` to the document's end
  Classes now, earlier;
};

template <class Block, template <class> class Family>
class Splitter {
 public:
  // The document [begin, end) is valid UTF-8. Bytes up to `limit` may be read, to no effect.
  Splitter(const ClassTable& table, const uint8_t* begin, const uint8_t* end, const uint8_t* limit)
      : table_(table), next_(begin), end_(end), limit_(limit) {}

  bool done() const { return next_ == end_; }
  const Window& window() const { return window_; }

  // Moves window() to the next block and returns the pieces that start in it. Inlined, the masks stay in
  // registers.
  [[gnu::always_inline]] Mask advance() {
    window_.text = next_;
    window_.remaining = bytes_between(next_, end_);
    window_.earlier = window_.now;
    window_.now = classify();
    next_ += std::min(window_.remaining, kBlockSize);
    return family_.starts(window_, table_);
  }

 private:
  // The two bits of each character's CharClass, at its lead byte.
  struct ClassBits {
    Mask low = 0, high = 0;
  };

  [[gnu::always_inline]] Classes classify() const {
    const Block block = load_block<Block>(window_.text, limit_);
    const Mask inside = first_bits(window_.remaining);
    Classes classes{};
    classes.letter = (block.between('a', 'z') | block.between('A', 'Z')) & inside;
    classes.number = block.between('0', '9') & inside;
    classes.space = block.equal(' ') & inside;
    classes.white = classes.space | (block.between('\t', '\r') & inside);
    classes.apostrophe = block.equal('\'') & inside;

    if (const Mask non_ascii = block.non_ascii() & inside) {
      classes.tail = block.between(0x80, 0xBF) & inside;
      classes.lead = non_ascii & ~classes.tail;
      // A loop for each size, so that no branch depends on the single character.
      ClassBits bits;
      look_up<2>(block.between(0xC0, 0xDF) & inside, bits);
      look_up<3>(block.between(0xE0, 0xEF) & inside, bits);
      look_up<4>(block.between(0xF0, 0xFF) & inside, bits);
      classes.letter |= with_tails(bits.low & ~bits.high, window_.earlier.letter, classes.tail);
      classes.number |= with_tails(bits.high & ~bits.low, window_.earlier.number, classes.tail);
      classes.white |= with_tails(bits.low & bits.high, window_.earlier.white, classes.tail);
    }
    classes.other = inside & ~(classes.letter | classes.number | classes.white);
    return classes;
  }

  template <size_t Size>
  void look_up(Mask leads, ClassBits& bits) const {
    for (; leads; leads = without_lowest(leads)) {
      const size_t at = lowest(leads);
      const Mask char_class = table_.of_sized<Size>(window_.text + at);
      bits.low |= (char_class & 1) << at;
      bits.high |= (char_class >> 1) << at;
    }
  }

  // Adding one at the start of a run of tails carries through the run and clears it.
  static Mask with_tails(Mask leads, Mask earlier, Mask tails) {
    return leads | (tails & ~(tails + (after(leads, earlier) & tails)));
  }

  const ClassTable& table_;
  const uint8_t *next_, *end_, *limit_;
  Window window_{};
  Family<Block> family_;
};

}  // namespace tokbin
