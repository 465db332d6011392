// Where the queued pieces were cut. It tells a part from a whole piece, on the rare occasion that it matters.
#pragma once

#include <algorithm>
#include <vector>

#include "bits.h"

namespace tokbin {

class CutLog {
 public:
  void add(const uint8_t* block, Mask cuts) { blocks_.emplace_back(block, cuts); }
  void clear() { blocks_.clear(); }

  void keep_last() {
    if (!blocks_.empty()) blocks_.erase(blocks_.begin(), blocks_.end() - 1);
  }

  bool has(const uint8_t* at) const {
    return std::any_of(blocks_.begin(), blocks_.end(), [at](const auto& entry) {
      const size_t offset = bytes_between(entry.first, at);
      return offset < kBlockSize && entry.second >> offset & 1;
    });
  }

 private:
  std::vector<std::pair<const uint8_t*, Mask>> blocks_;
};

}  // namespace tokbin
