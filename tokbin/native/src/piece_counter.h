// How often each distinct piece occurs. Memory follows their number, not the text's length.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "pages.h"
#include "short_key.h"

namespace tokbin {

class PieceCounter {
 public:
  // The pieces lie one after another: piece i is [bounds[i], bounds[i + 1]). Bytes up to `limit` may be read.
  // Without `counts`, each counts once.
  void add(const uint8_t* const* bounds, size_t pieces, const uint8_t* limit, const uint64_t* counts = nullptr);

  size_t size() const { return used_ + long_ones_.size(); }

  // Sorted by their bytes, and valid until the next add().
  std::vector<std::pair<std::string_view, uint64_t>> sorted() const;

 private:
  struct Slot {
    std::array<uint64_t, 2> key;  // a ShortKey, so never zero
    uint64_t count;
  };

  size_t home_of(const std::array<uint64_t, 2>& key) const;
  void add_short(const Slot& entry);
  void grow();

  size_t slot_bits_ = 12, used_ = 0;
  Pages<Slot> slots_{bit(slot_bits_)};
  std::unordered_map<std::string, uint64_t> long_ones_;
};

}  // namespace tokbin
