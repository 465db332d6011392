// The split patterns. Each says where pieces start, given a block's classes `is`; patterns.py has
// the regular expressions that they equal. Bits on a character's later bytes do not count.
#pragma once

#include "pipeline.h"
#include "scan.h"

namespace tokbin {

// \s*[\r\n]+|\s+(?!\S)|\s+ over `white`: a run breaks after its last newline, and before a last blank that
// `solid` follows.
template <class Scan>
[[gnu::always_inline]] inline Mask white_starts(const Classes& is, Scan& scan, Mask white, Mask solid) {
  const Mask indents = is.blank & scan.after(is.newline);
  const auto is_newline = [](uint8_t byte, uint8_t) { return byte == '\n' || byte == '\r'; };
  const auto is_blank = [&](uint8_t byte, uint8_t traits) { return traits & kWhite && !is_newline(byte, 0); };
  const Mask inner = scan.followed_by(indents, is.blank, is.newline, is_blank, is_newline);
  return scan.run_starts(white) | (indents & ~inner) | (is.blank & scan.before(solid));
}

// Runs of letters, of numbers and of the rest, each with the space before it. SmolLM2 first sets every
// digit apart, which ends the text for its neighbours.
template <bool kDigitsApart>
struct Gpt2 {
  template <class Scan>
  [[gnu::always_inline]] static Mask starts(const Classes& is, Scan& scan) {
    const Mask apart = kDigitsApart ? is.digit : 0, solid = is.solid & ~apart;
    Mask runs = scan.run_starts(solid & is.letter);
    runs |= scan.run_starts(solid & is.number);
    runs |= scan.run_starts(solid & ~is.letter & ~is.number);
    runs &= ~scan.after(is.space);
    const Mask white = scan.run_starts(is.white) | (is.white & scan.before(solid));
    const Mask suffixes = scan.template contractions<Contraction::kLowerCase>(runs & is.apostrophe);
    return (apart | runs | white | scan.after(suffixes)) & ~suffixes;
  }
};

// A word takes one blank or one mark of punctuation before it, and punctuation the newlines after it.
template <size_t kDigits, bool kMarksAreLetters>
struct Cl100k {
  template <class Scan>
  [[gnu::always_inline]] static Mask starts(const Classes& is, Scan& scan) {
    const Mask letter = is.letter | (kMarksAreLetters ? is.mark : 0), other = is.solid & ~letter & ~is.number;
    const Mask others = other & ~scan.after(other | is.space);
    const Mask words = letter & ~scan.after(letter | is.blank | scan.whole_characters(others));
    const Mask white = white_starts(is, scan, is.white & ~scan.spread(other, is.newline), is.solid);
    const Mask numbers = scan.template groups<kDigits>(is.number);
    const Mask suffixes = scan.template contractions<Contraction::kAnyCase>(others & is.apostrophe);
    return others | words | white | numbers | (scan.after(suffixes) & ~suffixes);
  }
};

// As Cl100k, but a word keeps its contraction and breaks where its case turns up. A combining mark belongs
// to punctuation if that is under way, and is otherwise a letter without case.
template <size_t kDigits, bool kKeepsContractions>
struct O200k {
  template <class Scan>
  [[gnu::always_inline]] static Mask starts(const Classes& is, Scan& scan) {
    const Mask wordlike = is.letter | is.mark, other = is.solid & ~wordlike & ~is.number;
    const Mask after_space = scan.after(is.space);
    const Mask openers = other & (after_space | ~scan.before(wordlike));
    // Punctuation ends with [\r\n/]*, and the slashes taken there open nothing. Each round settles more.
    Mask punctuation, trailers = 0, slashes;
    const Scan unsettled = scan;
    do {
      scan = unsettled;
      slashes = trailers & is.slash;
      punctuation = scan.spread(openers & ~slashes, (other | is.mark) & ~slashes);
      trailers = scan.spread(scan.after(punctuation) & is.newline, is.newline | is.slash);
    } while ((trailers & is.slash) != slashes);

    const Mask after_word = scan.after(wordlike & ~punctuation);
    const Mask suffixes =
        kKeepsContractions ? scan.template contractions<Contraction::kOnePerWord>(after_word & is.apostrophe) : 0;
    const Mask word = wordlike & ~punctuation & ~suffixes;
    const Mask prefixes = other & ~punctuation & ~trailers & ~(suffixes >> 1);
    Mask found = prefixes | (scan.run_starts(punctuation) & ~after_space);
    found |= word & ~scan.after(word | prefixes | is.blank);
    found |= case_breaks(is, scan, word);
    found |= scan.template groups<kDigits>(is.number);
    return found | white_starts(is, scan, is.white & ~trailers, is.solid);
  }

  // Before a capital once a small letter has been seen, and before capitals that end a word without case.
  template <class Scan>
  [[gnu::always_inline]] static Mask case_breaks(const Classes& is, Scan& scan, Mask word) {
    const Mask capital = word & is.upper & ~is.lower, small = word & is.lower & ~is.upper;
    const Mask caseless = word & ~capital & ~small, after_caseless = capital & scan.after(caseless);
    const Mask inner = scan.followed_by(
        after_caseless, capital, word, [](uint8_t, uint8_t traits) { return (traits & (kUpper | kLower)) == kUpper; },
        [](uint8_t, uint8_t traits) { return traits & (kLower | kMark); });
    return (capital & scan.after(scan.spread(small, caseless))) | (after_caseless & ~inner);
  }
};

// As O200k, but punctuation takes no slashes, and a piece that starts with a Han character is the whole run of
// them. Han numerals and radicals also continue numbers and punctuation. It reads TraitTable::with_han().
struct Kimi {
  template <class Scan>
  [[gnu::always_inline]] static Mask starts(const Classes& is, Scan& scan) {
    const Mask han = is.cjk, wordlike = is.letter | is.mark, radical = han & is.symbol;
    const Mask other = is.solid & ~wordlike & ~is.number & ~han, after_space = scan.after(is.space);
    const Mask openers = ((other | radical) & after_space) | (other & ~scan.before(wordlike));
    const Mask punctuation = scan.spread(openers, other | radical | is.mark);
    const Mask trailers = scan.spread(scan.after(punctuation) & is.newline, is.newline);

    // A Han numeral that would open a group ends the number instead, which moves the later groups.
    Mask numbers, groups, stops = 0, stop;
    const Scan unsettled = scan;
    do {
      scan = unsettled;
      numbers = scan.spread(is.number & ~han, is.number & ~stops);
      groups = scan.template groups<3>(numbers);
      stop = groups & han & ~without_lowest(groups & han);
      stops |= stop;
    } while (stop);

    const Mask after_word = scan.after(wordlike & ~punctuation);
    const Mask suffixes = scan.template contractions<Contraction::kOnePerWord>(after_word & is.apostrophe);
    const Mask word = wordlike & ~punctuation & ~suffixes, prefixes = other & ~punctuation & ~(suffixes >> 1);
    Mask found = groups | prefixes | (scan.run_starts(punctuation) & ~after_space);
    found |= scan.run_starts(han & ~numbers & ~punctuation);
    found |= word & ~scan.after(word | prefixes | is.blank);
    found |= O200k<3, true>::case_breaks(is, scan, word);
    return found | white_starts(is, scan, is.white & ~trailers, is.solid);
  }
};

// Numbers and CJK are set apart first. One ASCII symbol takes the ASCII letters after it. Controls and
// unassigned characters match nothing, except as a word's prefix.
struct DeepSeek {
  template <class Scan>
  [[gnu::always_inline]] static Mask starts(const Classes& is, Scan& scan) {
    const Mask walls = scan.edges(is.cjk), word = is.letter | is.mark;
    const Mask unmatched = is.solid & ~word & ~is.symbol & ~is.number;
    const Mask symbols = is.symbol & (walls | ~scan.after(is.symbol | is.space));
    const Mask free_word = word & ~scan.spread(symbols & is.ascii, is.letter & is.ascii);
    Mask found = walls | symbols | (free_word & ~scan.after(free_word | is.blank | unmatched));
    found |= unmatched & (~scan.after(unmatched) | scan.before(word & ~walls));
    found |= scan.template groups<3>(is.number);
    const Mask white = is.white & ~scan.spread(is.symbol & ~is.cjk, is.newline);
    return found | white_starts(is, scan, white, is.solid & ~is.number & ~is.cjk);
  }
};

// SentencePiece has no pattern: a text is one piece. These are the places where a cut is likely to hold.
struct Unsplit {
  template <class Scan>
  [[gnu::always_inline]] static Mask likely_cuts(const Classes& is, Scan& scan) {
    const Mask after_space = scan.after(is.space), alone = is.number | is.newline;
    Mask found = is.space | is.lead | scan.edges(is.letter);
    found |= scan.edges(is.ascii);
    return (found & ~after_space) | alone | scan.after(alone);
  }
};

template <class Visit>
void with_family(Family family, Visit visit) {
  switch (family) {
    case Family::kGpt2: return visit(Gpt2<false>{});
    case Family::kSmolLm: return visit(Gpt2<true>{});
    case Family::kCl100k: return visit(Cl100k<3, false>{});
    case Family::kQwen2: return visit(Cl100k<1, false>{});
    case Family::kQwen35: return visit(Cl100k<1, true>{});
    case Family::kO200k: return visit(O200k<3, true>{});
    case Family::kTekken: return visit(O200k<1, false>{});
    case Family::kKimi: return visit(Kimi{});
    case Family::kDeepSeek: return visit(DeepSeek{});
    case Family::kSentencePiece: return visit(Unsplit{});
  }
}

}  // namespace tokbin
