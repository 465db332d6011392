#include "fewest.h"

#include <stdexcept>

namespace tokbin {

void FewestTokens::add(std::string_view text, uint32_t id) {
  uint32_t node = static_cast<uint8_t>(text[0]);
  for (const char each : text.substr(1)) {
    const auto byte = static_cast<uint8_t>(each);
    uint32_t child = children_.request(node, byte).rank();
    if (child == kNoRank) {
      child = static_cast<uint32_t>(ends_.size());
      if (child == kNoToken) throw std::invalid_argument("the vocabulary is too large for the fewest-tokens encoder");
      ends_.emplace_back();
      children_.add(node, byte, child);
    }
    node = child;
  }
  ends_[node] = {id, static_cast<uint32_t>(text.size())};
}

void FewestTokens::choose(const uint8_t* piece, size_t size, Choice* from) const {
  from[size].tokens = 0;
  for (size_t at = size; at-- > 0;) {
    Choice best{from[at + 1].tokens, piece[at]};
    uint32_t node = piece[at];
    for (size_t end = at + 1; end < size && (node = children_.request(node, piece[end]).rank()) != kNoRank;) {
      ++end;
      if (ends_[node].id != kNoToken && from[end].tokens <= best.tokens) best = {from[end].tokens, node};
    }
    from[at] = {best.tokens + 1, best.node};
  }
}

}  // namespace tokbin
