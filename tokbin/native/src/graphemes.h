// Extended grapheme clusters, by Unicode's annex 29, for text without line ends.
// Flags are left in halves: a character map replaces the characters of so long a cluster one by one anyway.
#pragma once

#include "word_traits.h"

namespace tokbin {

// Rules 6 to 8: the leads, vowels and tails of Hangul, and its syllables.
inline bool continues_syllable(uint32_t before, uint32_t code) {
  const auto is_lead = [](uint32_t it) { return it - 0x1100 < 0x60 || it - 0xA960 < 0x1D; };
  const auto is_vowel = [](uint32_t it) {
    return it - 0x1160 < 0x48 || it - 0xD7B0 < 0x17 || it == 0x16D63 || it - 0x16D67 < 4;
  };
  const auto is_tail_sound = [](uint32_t it) { return it - 0x11A8 < 0x58 || it - 0xD7CB < 0x31; };
  const auto is_syllable = [](uint32_t it) { return it - 0xAC00 < 19 * 21 * 28; };
  if (is_lead(before)) return is_lead(code) || is_vowel(code) || is_syllable(code);
  if (is_vowel(code)) return is_vowel(before) || (is_syllable(before) && (before - 0xAC00) % 28 == 0);
  return is_tail_sound(code) && (is_vowel(before) || is_tail_sound(before) || is_syllable(before));
}

// The end of the cluster that goes on at `at`, after its first character `before`.
inline const uint8_t* cluster_end(const WordTraits& table, uint32_t before, const uint8_t* at, const uint8_t* end) {
  constexpr uint32_t kZeroWidthJoiner = 0x200D;
  bool in_emoji = false, in_conjunct = false, is_linked = false;
  for (; at < end; at += char_size(*at)) {
    const uint32_t code = code_point(at);
    const uint16_t left = table.of(before), right = table.of(code);
    if ((left | right) & kControl) break;
    const bool joins_emoji = in_emoji && before == kZeroWidthJoiner && right & kPictograph;
    in_emoji = left & kPictograph || (in_emoji && left & kExtend);
    is_linked = in_conjunct && left & kInConjunct && (is_linked || left & kLinker);
    in_conjunct = left & kConsonant || (in_conjunct && left & kInConjunct);
    const bool joins = right & kJoinsPrevious || left & kPrepend || joins_emoji || (is_linked && right & kConsonant);
    if (!joins && !(code >= 0x1100 && continues_syllable(before, code))) break;
    before = code;
  }
  return at;
}

}  // namespace tokbin
