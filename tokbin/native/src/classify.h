// Turns a block of text into masks of character classes. The compiler drops those that a family ignores.
#pragma once

#include "block.h"
#include "unicode.h"

namespace tokbin {

// Blocks overlap, so that the character after any byte of a step starts inside the same block.
constexpr size_t kStep = kBlockSize - 4;

// All the bytes of a character carry its class. Bytes past the text's end carry none.
struct Classes {
  Mask white, solid;                 // together, everything
  Mask newline, blank, space;        // of white: \r and \n; the rest; U+0020
  Mask letter, upper, lower;         // a letter without case is both
  Mask mark, number, symbol;         // \p{M}; \p{N}; \p{P} and \p{S}
  Mask digit, cjk;                   // to the Digits step; to DeepSeek or Kimi
  Mask apostrophe, slash, ascii;
  Mask lead, lead_of_three, tail;    // first bytes of multi-byte characters; of some; their other bytes
};

// One text's blocks must come in order. Without `kLooksUp`, characters outside ASCII are merely solid.
template <class Block, bool kLooksUp>
class Classifier {
 public:
  // Bytes up to `limit` may be read, to no effect. Inlined, the masks stay in registers.
  [[gnu::always_inline]] Classes classify(const TraitTable& table, const uint8_t* text, size_t remaining,
                                          const uint8_t* limit) {
    const Block block = load_block<Block>(text, limit);
    const Mask inside = first_bits(remaining), wide = block.non_ascii() & inside;
    Classes is{};
    is.ascii = inside & ~wide;
    is.upper = block.between('A', 'Z') & inside;
    is.lower = block.between('a', 'z') & inside;
    is.number = is.digit = block.between('0', '9') & inside;
    is.symbol = block.between('!', '~') & inside & ~(is.upper | is.lower | is.number);
    is.space = block.equal(' ') & inside;
    is.white = is.space | (block.between('\t', '\r') & inside);
    is.newline = (block.equal('\n') | block.equal('\r')) & inside;
    is.apostrophe = block.equal('\'') & inside;
    is.slash = block.equal('/') & inside;

    if (wide) {
      is.tail = block.between(0x80, 0xBF) & inside;
      is.lead = wide & ~is.tail;
      is.lead_of_three = block.between(0xE0, 0xEF) & inside;
      if constexpr (kLooksUp) {
        std::memcpy(traits_, traits_ + kStep, kBlockSize - kStep);
        // A loop for each size, so that no branch depends on the single character.
        look_up<2>(table, text, block.between(0xC0, 0xDF) & inside);
        look_up<3>(table, text, is.lead_of_three);
        look_up<4>(table, text, block.between(0xF0, 0xFF) & inside);
        const Block traits(traits_);
        is.upper |= traits.has_any(kUpper) & wide;
        is.lower |= traits.has_any(kLower) & wide;
        is.mark = traits.has_any(kMark) & wide;
        is.number |= traits.has_any(kNumber) & wide;
        is.white |= traits.has_any(kWhite) & wide;
        is.symbol |= traits.has_any(kSymbol) & wide;
        is.digit |= traits.has_any(kDigit) & wide;
        is.cjk = traits.has_any(kCjk) & wide;
      }
    }
    is.letter = is.upper | is.lower;
    is.solid = inside & ~is.white;
    is.blank = is.white & ~is.newline;
    return is;
  }

 private:
  template <size_t Size>
  void look_up(const TraitTable& table, const uint8_t* text, Mask leads) {
    for (; leads; leads = without_lowest(leads)) {
      const size_t at = lowest(leads);
      const uint32_t repeated = table.of_sized<Size>(text + at) * 0x01010101u;
      std::memcpy(traits_ + at, &repeated, Size);
    }
  }

  uint8_t traits_[kBlockSize + 4] = {};  // of each byte outside ASCII
};

}  // namespace tokbin
