// Learns BPE merges from counted pieces. A merge costs only as much as its pair has places.
#pragma once

#include <array>
#include <queue>
#include <string_view>
#include <tuple>
#include <vector>

#include "bits.h"

namespace tokbin {

class Trainer {
 public:
  explicit Trainer(const std::vector<std::pair<std::string_view, uint64_t>>& pieces);

  // Merges the most frequent pair; of equals, the smallest. False if no pair is left.
  bool merge_once();

  // Tokens 0 to 255 are the bytes, and merge k makes token 256 + k.
  const std::vector<std::array<uint32_t, 2>>& merges() const { return merges_; }
  const std::vector<uint64_t>& merge_counts() const { return merge_counts_; }
  const std::vector<uint64_t>& exposures() const { return exposures_; }  // each token's occurrences now

 private:
  static constexpr uint32_t kNone = ~uint32_t{0};

  // One for each byte, and one with no token between pieces. A token's first and last cells hold it, so its
  // neighbours are one step away. The first also says which pair starts there, so no pair is ever searched for.
  struct Cell {
    uint32_t token = kNone, pair = kNone, piece = 0;
  };

  // A pair gets all its places when the later of its tokens is made, and then only loses them.
  struct Pair {
    uint32_t left, right;
    uint64_t count = 0;
    size_t first_place = 0, places = 0;  // in places_, in order
  };

  // An entry whose count has gone stale is queued again when it comes up.
  struct Candidate {
    uint64_t count;
    uint32_t left, right, pair;
    bool operator<(const Candidate& other) const {
      return std::tie(count, other.left, other.right) < std::tie(other.count, left, right);
    }
  };

  void apply(uint32_t number);
  void set_pair(uint32_t at, uint32_t& known, uint32_t left, uint32_t right);
  void file_new_pairs();

  std::vector<Cell> cells_;
  std::vector<uint64_t> piece_counts_;
  std::vector<Pair> pairs_;
  std::vector<uint32_t> places_;
  std::priority_queue<Candidate> queue_;

  size_t filed_pairs_ = 0;
  std::vector<std::array<uint32_t, 2>> unfiled_;  // a place and its new pair
  std::vector<uint32_t> before_, after_;          // the newest token's pairs, by the token on that side

  std::vector<uint32_t> sizes_;
  std::vector<std::array<uint32_t, 2>> merges_;
  std::vector<uint64_t> merge_counts_, exposures_;
};

}  // namespace tokbin
