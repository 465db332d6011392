#include "merge_long.h"

namespace tokbin {
namespace {

constexpr uint32_t kNoToken = Vocabulary::kNoToken, kNoRank = Vocabulary::kNoRank;

// Ranks by position, under a tree of minimums. Unlike a heap it holds no stale entries, and a run of equal
// ranks is consumed from left to right along paths that stay in the CPU's cache.
class RankTree {
 public:
  explicit RankTree(size_t size) : leaves_(bit(highest(size) + 1)), nodes_(2 * leaves_, kNoRank) {}

  uint32_t least() const { return nodes_[1]; }

  size_t leftmost_least() const {
    size_t node = 1;
    while (node < leaves_) node = 2 * node + (nodes_[2 * node] != least());
    return node - leaves_;
  }

  void set(size_t at, uint32_t rank) {
    for (size_t node = leaves_ + at; node > 0 && nodes_[node] != rank; node /= 2) {
      nodes_[node] = rank;
      rank = std::min(rank, nodes_[node ^ 1]);
    }
  }

 private:
  size_t leaves_;
  std::vector<uint32_t> nodes_;
};

}  // namespace

std::vector<uint32_t> merge_long(const Vocabulary& vocabulary, const uint8_t* piece, size_t size) {
  // A token lies at its first byte and kNoToken at the others, so a neighbour is one token's length away.
  std::vector<uint32_t> tokens(piece, piece + size);
  RankTree ranks(size);
  for (size_t at = 0; at + 1 < size; ++at) ranks.set(at, vocabulary.byte_pair_rank(piece + at));
  const auto token_after = [&](size_t at) {
    do ++at;
    while (at < size && tokens[at] == kNoToken);
    return at;
  };

  while (ranks.least() != kNoRank) {
    const size_t at = ranks.leftmost_least(), absorbed = token_after(at), next = token_after(absorbed);
    tokens[at] = vocabulary.merged_token(ranks.least());
    tokens[absorbed] = kNoToken;
    ranks.set(absorbed, kNoRank);
    ranks.set(at, next < size ? vocabulary.rank(tokens[at], tokens[next]) : kNoRank);
    if (at > 0) {
      size_t before = at - 1;
      while (tokens[before] == kNoToken) --before;
      ranks.set(before, vocabulary.rank(tokens[before], tokens[at]));
    }
  }
  tokens.erase(std::remove(tokens.begin(), tokens.end(), kNoToken), tokens.end());
  return tokens;
}

}  // namespace tokbin
