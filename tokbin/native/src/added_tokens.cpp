#include "added_tokens.h"

#include <stdexcept>

#include "unicode.h"

namespace tokbin {
namespace {

// Only a token that starts and ends on characters' boundaries leaves valid text on both sides.
bool is_whole_characters(const std::string& text) {
  size_t at = 0;
  while (at < text.size() && !is_tail(static_cast<uint8_t>(text[at]))) {
    at += char_size(static_cast<uint8_t>(text[at]));
  }
  return at == text.size() && at > 0;
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  constexpr size_t kMostCells = size_t{1} << 27;
  columns_.fill(1);
  uint16_t width = 2;
  for (const AddedToken& token : tokens_) {
    if (!is_whole_characters(token.text)) throw std::invalid_argument("an added token is empty or not UTF-8");
    for (const char byte : token.text) {
      uint16_t& column = columns_[static_cast<uint8_t>(byte)];
      if (column == 1) column = width++;
    }
  }

  nodes_.resize(width);
  for (size_t number = 0; number < tokens_.size(); ++number) {
    const AddedToken& token = tokens_[number];
    if (!token.is_plain_text) largest_id_ = std::max(largest_id_, token.id);
    size_t node = 0;
    for (const char byte : token.text) {
      const size_t cell = node + columns_[static_cast<uint8_t>(byte)];
      if (nodes_[cell] == 0) {
        if (nodes_.size() > kMostCells) throw std::invalid_argument("the added tokens are too many");
        nodes_[cell] = static_cast<uint32_t>(nodes_.size());
        nodes_.resize(nodes_.size() + width);
      }
      node = nodes_[cell];
    }
    nodes_[node] = static_cast<uint32_t>(number + 1);

    const auto first = static_cast<uint8_t>(token.text[0]), second = static_cast<uint8_t>(token.text[1]);
    auto opening = std::find_if(openings_.begin(), openings_.end(), [&](Opening it) { return it.first == first; });
    if (opening == openings_.end()) opening = openings_.insert(opening, {first, second, second, false});
    *opening = {first, std::min(opening->low, second), std::max(opening->high, second),
                opening->may_end || token.text.size() == 1};
  }
}

const uint8_t* before_white(const uint8_t* begin, const uint8_t* at) {
  while (at > begin) {
    const uint8_t* previous = at - 1;
    while (is_tail(*previous)) --previous;
    if (!(TraitTable::get().of(previous) & kWhite)) break;
    at = previous;
  }
  return at;
}

const uint8_t* after_white(const uint8_t* at, const uint8_t* end) {
  while (at < end && TraitTable::get().of(at) & kWhite) at += char_size(*at);
  return at;
}

}  // namespace tokbin
