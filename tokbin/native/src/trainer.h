// Learns BPE merges from counted pieces. A merge costs only as much as its pair has places.
#pragma once

#include <array>
#include <queue>
#include <string_view>
#include <unordered_map>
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
  struct Pair {
    uint64_t count = 0;
    std::vector<uint32_t> places;  // in order. Some no longer hold the pair
  };

  // A pair's count only falls once it is queued, so an entry that has gone stale is queued again when it is met.
  struct Candidate {
    uint64_t count, key;
    bool operator<(const Candidate& other) const { return count != other.count ? count < other.count : key > other.key; }
  };

  // The two pairs that a merge changes on one side, by the token on that side. It saves most look-ups.
  struct Side {
    uint32_t for_token = 0;
    Pair *lost, *gained;
  };

  static uint64_t key_of(uint64_t left, uint64_t right) { return left << 32 | right; }
  void apply(uint32_t left, uint32_t right, const std::vector<uint32_t>& places);

  // A cell for each byte, and kGap between pieces. A token's first cell holds it, and its last does too,
  // marked kLater; so its neighbours are found in one step.
  static constexpr uint32_t kLater = uint32_t{1} << 31, kGap = ~uint32_t{0};
  std::vector<uint32_t> cells_, piece_of_cell_;
  std::vector<uint64_t> piece_counts_;

  std::unordered_map<uint64_t, Pair> pairs_;
  std::priority_queue<Candidate> queue_;
  std::vector<Side> before_, after_;

  std::vector<uint32_t> sizes_;
  std::vector<std::array<uint32_t, 2>> merges_;
  std::vector<uint64_t> merge_counts_, exposures_;
};

}  // namespace tokbin
