// A double-array trie: a node's child for a byte lies at the node's base plus that byte.
#pragma once

#include <string_view>
#include <vector>

#include "bits.h"

namespace tokbin {

class Trie {
 public:
  static constexpr uint32_t kRoot = 0, kNone = ~uint32_t{0};

  Trie() : Trie(std::vector<std::string_view>{}) {}
  explicit Trie(const std::vector<std::string_view>& keys);

  // Moves to the child, if there is one.
  bool step(uint32_t& node, uint8_t byte) const {
    const uint32_t child = nodes_[node].base + byte;
    if (nodes_[child].parent != node) return false;
    node = child;
    return true;
  }

  // The node that the bytes lead to from the root, or kNone.
  uint32_t walk(const uint8_t* at, const uint8_t* end) const {
    uint32_t node = kRoot;
    while (at < end && step(node, *at)) ++at;
    return at == end ? node : kNone;
  }

  // The number of the key that ends at the node, or kNone.
  uint32_t key(uint32_t node) const { return node == kNone ? kNone : nodes_[node].key; }

 private:
  struct Node {
    uint32_t base = 0, parent = kNone, key = kNone;
  };

  std::vector<Node> nodes_;
};

}  // namespace tokbin
