// The operations on masks that split patterns are written in. They hide where blocks meet.
//
// Each operation keeps its carry under the number of its turn, so a family must make the same calls in the
// same order for every block. Inlined, the numbers are constants.
#pragma once

#include "classify.h"

namespace tokbin {

enum class Contraction {
  kLowerCase,  // 's 't 're 've 'm 'll 'd
  kAnyCase,
  kOnePerWord,  // any case, but not straight after another
};

template <class Block>
class Scan {
 public:
  Scan(const TraitTable& table, const uint8_t* end) : table_(&table), end_(end) {}

  [[gnu::always_inline]] void move_to(const uint8_t* text, Mask tail) {
    text_ = text;
    tail_ = tail;
    carried_in_ = std::exchange(carried_out_, 0);
    turn_ = 0;
  }

  // At a character's first byte: whether the one before it is in `mask`.
  [[gnu::always_inline]] Mask after(Mask mask) { return mask << 1 | carry(mask); }

  // The characters whose next is in `mask`.
  [[gnu::always_inline]] Mask before(Mask mask) const {
    Mask found = (mask & ~tail_) >> 1;
    if (tail_) {
      for (int byte = 1; byte < 4; ++byte) found |= (found & tail_) >> 1;
    }
    return found;
  }

  [[gnu::always_inline]] Mask run_starts(Mask mask) { return mask & ~after(mask); }
  [[gnu::always_inline]] Mask edges(Mask mask) { return mask ^ after(mask); }

  // `seeds`, and the unbroken stretch of `through` after each. An addition's carry runs along it.
  [[gnu::always_inline]] Mask spread(Mask seeds, Mask through) {
    const Mask entries = (seeds << 1 | (carried_in_ >> turn_ & 1)) & through;
    const Mask reached = seeds | entries | (through & ~(through + entries));
    carry(reached);
    return reached;
  }

  [[gnu::always_inline]] Mask whole_characters(Mask firsts) { return spread(firsts, tail_); }

  // Of `starts`, each the first of a run of `run`, those whose run is followed by one of `ending`. A run may
  // outlast the block, so `in_run` and `ends` tell the same of a character, from its first byte and traits.
  template <class InRun, class Ends>
  [[gnu::always_inline]] Mask followed_by(Mask starts, Mask run, Mask ending, InRun in_run, Ends ends) const {
    Mask found = 0, landed;
    if (__builtin_add_overflow(run, starts, &landed)) {
      const uint8_t* at = text_ + kBlockSize;
      while (at < end_ && is_tail(*at)) ++at;
      // A run that starts in the overlap is the next block's to follow.
      if (highest(starts) < kStep) {
        while (at < end_ && in_run(*at, table_->of(at))) at += char_size(*at);
        if (at < end_ && ends(*at, table_->of(at))) found = bit(highest(starts));
      }
    }
    for (Mask rest = landed & ending & ~run; rest; rest = without_lowest(rest)) {
      found |= bit(highest(starts & (bit(lowest(rest)) - 1)));
    }
    return found;
  }

  // Where groups start when each run of `mask` is cut after every `Size` characters.
  template <size_t Size>
  [[gnu::always_inline]] Mask groups(Mask mask) {
    static_assert(Size == 1 || Size == 3);
    const Mask characters = mask & ~tail_;
    if constexpr (Size == 1) return characters;
    const auto next = [&](Mask some) { return ((some << 1) + tail_) & characters; };
    const Mask first = ~tail_ & (tail_ + 1) & characters;
    Mask starts = run_starts(mask) | (open_group_ == 0 ? first : open_group_ == 1 ? next(next(first)) : next(first));
    for (Mask last = starts; (last = next(next(next(last))));) starts |= last;

    if (mask & bit(kStep - 1)) {
      const Mask in_step = starts & first_bits(kStep);  // never empty: a step holds several groups
      open_group_ = count_bits((characters & first_bits(kStep)) >> highest(in_step)) % Size;
    } else {
      open_group_ = 0;
    }
    return starts;
  }

  // The letters of the contractions that start at `apostrophes`.
  template <Contraction kKind>
  [[gnu::always_inline]] Mask contractions(Mask apostrophes) {
    // Kept one bit up, to show whether the byte before the block ended one.
    Mask letters = suffix_ >> 1, ended = suffix_;
    for (; apostrophes; apostrophes = without_lowest(apostrophes)) {
      const size_t at = lowest(apostrophes);
      if (kKind == Contraction::kOnePerWord && ((ended | letters << 1) & bit(at))) continue;
      letters |= (bit(suffix_size(text_ + at + 1, kKind != Contraction::kLowerCase)) - 1) << 1 << at;
    }
    suffix_ = letters >> (kStep - 1);
    return letters;
  }

 private:
  [[gnu::always_inline]] Mask carry(Mask mask) {
    carried_out_ |= (mask >> (kStep - 1) & 1) << turn_;
    return carried_in_ >> turn_++ & 1;
  }

  [[gnu::always_inline]] size_t suffix_size(const uint8_t* at, bool any_case) const {
    const int fold = any_case ? 0x20 : 0;
    const int first = at < end_ ? at[0] : 0, second = end_ - at > 1 ? at[1] : 0;
    if (any_case && first == 0xC5 && second == 0xBF) return 2;  // the long s
    switch (first | fold) {
      case 's': case 't': case 'm': case 'd': return 1;
      case 'r': case 'v': return (second | fold) == 'e' ? 2 : 0;
      case 'l': return (second | fold) == 'l' ? 2 : 0;
      default: return 0;
    }
  }

  const TraitTable* table_;
  const uint8_t *text_ = nullptr, *end_;
  Mask tail_ = 0, carried_in_ = 0, carried_out_ = 0, suffix_ = 0;
  size_t turn_ = 0, open_group_ = 0;
};

}  // namespace tokbin
