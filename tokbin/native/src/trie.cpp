#include "trie.h"

#include <algorithm>
#include <numeric>

namespace tokbin {

Trie::Trie(const std::vector<std::string_view>& keys) {
  constexpr size_t kBytes = 256, kWindow = 1024;  // gaps further back are given up, which bounds the search
  std::vector<uint32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0u);
  std::sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });

  struct Branch {
    size_t node, depth, first, last;  // the keys below the node, in `order`
  };
  std::vector<Branch> waiting{{kRoot, 0, 0, keys.size()}}, children;
  size_t first_free = kBytes, used = kBytes;
  nodes_.resize(kBytes);
  while (!waiting.empty()) {
    auto [node, depth, first, last] = waiting.back();
    waiting.pop_back();
    while (first < last && keys[order[first]].size() == depth) nodes_[node].key = order[first++];
    children.clear();
    for (; first < last; ++first) {
      const auto byte = static_cast<uint8_t>(keys[order[first]][depth]);
      if (children.empty() || children.back().node != byte) children.push_back({byte, depth + 1, first, first});
      ++children.back().last;
    }
    if (children.empty()) continue;

    nodes_.resize(used + 2 * kBytes);
    const auto is_taken = [&](size_t place) { return nodes_[place].parent != kNone; };
    if (first_free + kWindow < used) first_free = used - kWindow;
    while (is_taken(first_free)) ++first_free;
    size_t base = first_free - children[0].node;
    while (std::any_of(children.begin(), children.end(), [&](const Branch& it) { return is_taken(base + it.node); })) {
      ++base;
    }
    nodes_[node].base = static_cast<uint32_t>(base);
    for (Branch& child : children) {
      nodes_[child.node += base].parent = static_cast<uint32_t>(node);
      waiting.push_back(child);
    }
    used = std::max(used, children.back().node + 1);
  }
}

}  // namespace tokbin
