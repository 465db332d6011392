#include "vocabulary.h"

#include <random>
#include <stdexcept>

namespace tokbin {

Vocabulary::Vocabulary(const uint32_t* byte_ids, const std::vector<Merge>& merges, const bool* joinable)
    : ids_(byte_ids, byte_ids + kBytes) {
  for (const Merge& merge : merges) ids_.push_back(merge.result);
  largest_id_ = *std::max_element(ids_.begin(), ids_.end());
  if (largest_id_ >= kNoToken || ids_.size() > kNoToken) {
    throw std::invalid_argument("the vocabulary is too large for the kernel");
  }

  std::vector<uint32_t> tokens_by_id(largest_id_ + 1, kNoToken);
  for (auto token = static_cast<uint32_t>(ids_.size()); token-- > 0;) tokens_by_id[ids_[token]] = token;
  const auto token_of = [&](uint32_t id) { return id <= largest_id_ ? tokens_by_id[id] : kNoToken; };

  std::vector<uint64_t> entries;
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    merged_tokens_.push_back(token_of(merges[rank].result));
    has_synonyms_ |= merged_tokens_.back() != kBytes + rank;
    const uint32_t left = token_of(merges[rank].left), right = token_of(merges[rank].right);
    // A merge never applies if it needs a token that nothing makes.
    if (left != kNoToken && right != kNoToken) entries.push_back(pair_key(left, right) | rank);
  }
  build_pair_table(entries);

  for (uint32_t first = 0; first < kBytes; ++first) {
    for (uint32_t second = 0; second < kBytes; ++second) {
      joinable_[first | second << 8] = joinable[first << 8 | second];
      byte_pair_ranks_[first | second << 8] = rank(first, second);
    }
  }
}

void Vocabulary::build_pair_table(const std::vector<uint64_t>& entries) {
  std::mt19937_64 random;
  // Below half full, most multipliers work. The table grows a little with each failure, so this ends.
  for (size_t wanted = entries.size() * 9 / 4 + 16;; wanted += wanted / 16) {
    const size_t slot_bits = highest(wanted) + 1;
    slots_.assign(bit(slot_bits), kEmpty);
    slot_shift_ = 64 - slot_bits;
    multipliers_ = {random() | 1, random() | 1};
    if (std::all_of(entries.begin(), entries.end(), [this](uint64_t entry) { return place(entry); })) return;
  }
}

bool Vocabulary::place(uint64_t entry) {
  for (const size_t slot : {slot_of(entry, 0), slot_of(entry, 1)}) {
    if ((slots_[slot] ^ entry) <= kNoRank) throw std::invalid_argument("a merge is listed twice");
  }
  constexpr int kMostMoves = 500;
  size_t slot = slot_of(entry, 0);
  for (int move = 0; move < kMostMoves; ++move) {
    std::swap(entry, slots_[slot]);
    if (entry == kEmpty) return true;
    slot = slot_of(entry, slot == slot_of(entry, 0) ? 1 : 0);
  }
  return false;
}

}  // namespace tokbin
