// Where no merge can cross, the text on each side can be encoded alone. This knows those places.
#pragma once

#include <array>
#include <string_view>

#include "unicode.h"

namespace tokbin {

class Seams {
 public:
  // Some merge joins these two tokens.
  void join(std::string_view left, std::string_view right) {
    uint8_t& pair = pairs_[static_cast<uint8_t>(left.back()) | static_cast<uint8_t>(right[0]) << 8];
    pair |= kJoined;
    if (left.size() >= 3 && right.size() >= 3) {
      uint8_t context[8] = {};
      std::memcpy(context, left.data() + left.size() - 3, 3);
      std::memcpy(context + 3, right.data(), 3);
      const size_t hash = hash_around(context + 3);
      contexts_[hash / 64] |= bit(hash % 64);
    } else if (left.size() < 2 || is_tail(static_cast<uint8_t>(left[left.size() - 2]))) {
      pair |= kInAnyContext;
    }
  }

  void join_always(uint8_t last, uint8_t first) { pairs_[last | first << 8] = kJoined | kInAnyContext; }

  void ignore_contexts() {
    for (uint8_t& pair : pairs_) pair |= pair ? kInAnyContext : 0;
  }

  // Judges by one byte on each side.
  bool can_cut(const uint8_t* at) const { return pairs_[load<uint16_t>(at - 1)] == 0; }

  // Judges by three. A large vocabulary joins nearly any two such bytes, but few pairs of CJK characters.
  bool can_cut_between_wide(const uint8_t* at) const {
    const size_t hash = hash_around(at);
    return !((pairs_[load<uint16_t>(at - 1)] & kInAnyContext) | (contexts_[hash / 64] >> hash % 64 & 1));
  }

 private:
  static constexpr uint8_t kInAnyContext = 1, kJoined = 2;
  static constexpr size_t kHashBits = 19;

  static size_t hash_around(const uint8_t* at) {
    const uint64_t context = load<uint32_t>(at - 3) | uint64_t{load<uint16_t>(at + 1)} << 32;
    return context * 0x9E3779B97F4A7C15 >> (64 - kHashBits);
  }

  std::vector<uint8_t> pairs_ = std::vector<uint8_t>(256 * 256);
  std::vector<Mask> contexts_ = std::vector<Mask>(bit(kHashBits) / 64);  // a collision only forgoes a cut
};

}  // namespace tokbin
