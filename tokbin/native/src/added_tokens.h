// Strings that become one id wherever they stand in a text, as a trie.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "bits.h"

namespace tokbin {

struct AddedToken {
  std::string text;
  uint32_t id;
  bool is_plain_text;  // it gives no id, but still hides the tokens that overlap it
  bool takes_white_before, takes_white_after;
};

class AddedTokens {
 public:
  // Tokens start with `first`, and go on with a byte from `low` to `high` unless one of them ends there.
  struct Opening {
    uint8_t first, low, high;
    bool may_end;
  };

  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  bool empty() const { return tokens_.empty(); }
  uint32_t largest_id() const { return largest_id_; }
  const std::vector<Opening>& openings() const { return openings_; }

  // The longest token that starts at `at`, or null.
  const AddedToken* find(const uint8_t* at, const uint8_t* end) const {
    uint32_t found = 0;
    for (uint32_t node = 0; at < end && (node = nodes_[node + columns_[*at]]); ++at) {
      if (nodes_[node]) found = nodes_[node];
    }
    return found ? &tokens_[found - 1] : nullptr;
  }

 private:
  std::vector<AddedToken> tokens_;
  uint32_t largest_id_ = 0;
  std::vector<Opening> openings_;
  // A node is a row: the number, from 1, of the token that ends there; then where each child's row starts.
  // The bytes that no token has share column 1.
  std::array<uint16_t, 256> columns_{};
  std::vector<uint32_t> nodes_;
};

// Where the white space that ends at `at` starts, and where that which starts at `at` ends.
const uint8_t* before_white(const uint8_t* begin, const uint8_t* at);
const uint8_t* after_white(const uint8_t* at, const uint8_t* end);

}  // namespace tokbin
