#include "merge_long.h"

namespace tokbin {
namespace {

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

std::vector<uint32_t> merge_window(const Vocabulary& vocabulary, const uint8_t* window, size_t bytes) {
  // A token lies at its first place and kNoToken at the others, so a neighbour is one token's length away.
  std::vector<uint32_t> tokens(bytes);
  const size_t size = vocabulary.first_tokens(window, bytes, tokens.data());
  tokens.resize(size);
  RankTree ranks(size);
  for (size_t at = 0; at + 1 < size; ++at) ranks.set(at, vocabulary.first_rank(tokens[at], tokens[at + 1]));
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

}  // namespace

// Tokens are BPE's result exactly when each two neighbours are its result for their bytes alone. So a window
// is merged together with the last few tokens before it, and holds if the first of those comes out unchanged.
std::vector<uint32_t> merge_long(const Vocabulary& vocabulary, const uint8_t* piece, size_t size) {
  constexpr size_t kWindow = 1024, kFirstOverlap = 3;
  const auto is_dropped = [&](uint8_t byte) { return vocabulary.drops(byte); };
  if (std::any_of(piece, piece + size, is_dropped)) {
    std::vector<uint8_t> kept;
    std::remove_copy_if(piece, piece + size, std::back_inserter(kept), is_dropped);
    return merge_long(vocabulary, kept.data(), kept.size());
  }

  std::vector<uint32_t> tokens, fresh;
  size_t fresh_begin = 0, fresh_size = 0;
  for (size_t done = 0, overlap = kFirstOverlap; done < size;) {
    const size_t kept = tokens.size() - std::min(overlap, tokens.size());
    size_t begin = done;
    for (size_t at = kept; at < tokens.size(); ++at) begin -= vocabulary.size(tokens[at]);
    size_t end = std::min(size, begin + std::max(kWindow, 2 * (done - begin)));
    while (vocabulary.starts_from_characters() && end < size && is_tail(piece[end])) ++end;

    // In a run of one character, the windows are all alike.
    if (end - begin != fresh_size || std::memcmp(piece + begin, piece + fresh_begin, fresh_size) != 0) {
      fresh_begin = begin;
      fresh_size = end - begin;
      fresh = merge_window(vocabulary, piece + begin, fresh_size);
    }
    if (kept > 0 && fresh[0] != tokens[kept]) {
      overlap *= 2;
      continue;
    }
    tokens.resize(kept);
    tokens.insert(tokens.end(), fresh.begin(), fresh.end());
    done = end;
    overlap = kFirstOverlap;
  }
  return tokens;
}

}  // namespace tokbin
