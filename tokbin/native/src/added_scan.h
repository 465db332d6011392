// Finds a text's added tokens, a block at a time.
#pragma once

#include <algorithm>

#include "added_tokens.h"
#include "block.h"

namespace tokbin {

// Calls `take(token, done, first, last)` for each: the text from `done` comes before it, and it ends at `last`.
// Returns where the last one ends. Of tokens that overlap, the leftmost wins, and of those the longest.
template <class Block, class Take>
const uint8_t* scan_added(const AddedTokens& added, const uint8_t* begin, const uint8_t* end, const uint8_t* limit,
                          Take take) {
  const uint8_t *done = begin, *searched = begin;
  for (const uint8_t* text = begin; !added.empty() && text < end;) {
    const Block block = load_block<Block>(text, limit);
    Mask openings = 0;
    for (const auto& [first, low, high, may_end] : added.openings()) {
      openings |= block.equal(first) & (may_end ? ~Mask{0} : block.between(low, high) >> 1);
    }
    const size_t owned = std::min(bytes_between(text, end), kBlockSize - 1);
    for (Mask rest = openings & first_bits(owned); rest;) {
      const uint8_t* at = text + lowest(rest);
      rest = without_lowest(rest);
      const AddedToken* token = added.find(at, end);
      if (!token) continue;
      searched = at + token->text.size();
      if (!token->is_plain_text) {
        if (token->takes_white_after) searched = after_white(searched, end);
        take(*token, done, token->takes_white_before ? before_white(done, at) : at, searched);
        done = searched;
      }
      rest &= ~first_bits(bytes_between(text, searched));
    }
    text = std::max(text + owned, searched);
  }
  return done;
}

}  // namespace tokbin
