#include "trainer.h"

#include <stdexcept>

namespace tokbin {

Trainer::Trainer(const std::vector<std::pair<std::string_view, uint64_t>>& pieces)
    : sizes_(256, 1), exposures_(256) {
  size_t cells = 1;
  for (const auto& [text, count] : pieces) cells += text.size() + 1;
  // Each cell makes three pairs at most.
  if (cells >= kNone / 3) throw std::length_error("the distinct pieces hold more than 1.4 GB");
  cells_.reserve(cells);
  cells_.emplace_back();

  std::vector<uint32_t> byte_pairs(256 * 256, kNone);
  for (const auto& [text, count] : pieces) {
    piece_counts_.push_back(count);
    for (const char each : text) {
      const uint32_t before = cells_.back().token, byte = static_cast<uint8_t>(each);
      if (before != kNone) set_pair(static_cast<uint32_t>(cells_.size() - 1), byte_pairs[before << 8 | byte], before, byte);
      exposures_[byte] += count;
      cells_.push_back({byte, kNone, static_cast<uint32_t>(piece_counts_.size() - 1)});
    }
    cells_.emplace_back();
  }
  file_new_pairs();
  unfiled_.shrink_to_fit();
}

bool Trainer::merge_once() {
  while (!queue_.empty()) {
    Candidate best = queue_.top();
    queue_.pop();
    if (best.count == pairs_[best.pair].count) {
      apply(best.pair);
      return true;
    }
    best.count = pairs_[best.pair].count;
    if (best.count > 0) queue_.push(best);
  }
  return false;
}

void Trainer::apply(uint32_t number) {
  const Pair merged = pairs_[number];
  const auto token = static_cast<uint32_t>(sizes_.size());
  merges_.push_back({merged.left, merged.right});
  merge_counts_.push_back(merged.count);
  sizes_.push_back(sizes_[merged.left] + sizes_[merged.right]);
  before_.resize(sizes_.size(), kNone);
  after_.resize(sizes_.size(), kNone);

  uint64_t total = 0;
  const uint32_t* const places = &places_[merged.first_place];
  for (size_t index = 0; index < merged.places; ++index) {
    __builtin_prefetch(&cells_[places[std::min(index + 8, merged.places - 1)]]);
    const uint32_t at = places[index], middle = at + sizes_[merged.left], end = at + sizes_[token];
    if (cells_[at].pair != number) continue;
    const uint64_t count = piece_counts_[cells_[at].piece];
    const auto unset_pair = [&](uint32_t cell) { pairs_[std::exchange(cells_[cell].pair, kNone)].count -= count; };
    unset_pair(at);
    if (const uint32_t before = cells_[at - 1].token; before != kNone) {
      unset_pair(at - sizes_[before]);
      set_pair(at - sizes_[before], before_[before], before, token);
    }
    if (const uint32_t after = cells_[end].token; after != kNone) {
      unset_pair(middle);
      set_pair(at, after_[after], token, after);
    }
    cells_[at].token = cells_[end - 1].token = token;
    total += count;
  }
  exposures_[merged.left] -= total;
  exposures_[merged.right] -= total;
  exposures_.push_back(total);
  file_new_pairs();
}

// `known` remembers the pair's number. One that was filed already is some earlier token's.
void Trainer::set_pair(uint32_t at, uint32_t& known, uint32_t left, uint32_t right) {
  if (known == kNone || known < filed_pairs_) {
    known = static_cast<uint32_t>(pairs_.size());
    pairs_.push_back({left, right});
  }
  cells_[at].pair = known;
  pairs_[known].count += piece_counts_[cells_[at].piece];
  ++pairs_[known].places;
  unfiled_.push_back({at, known});
}

void Trainer::file_new_pairs() {
  size_t end = places_.size();
  for (; filed_pairs_ < pairs_.size(); ++filed_pairs_) {
    Pair& pair = pairs_[filed_pairs_];
    pair.first_place = end;
    end += std::exchange(pair.places, 0);
    if (pair.count > 0) queue_.push({pair.count, pair.left, pair.right, static_cast<uint32_t>(filed_pairs_)});
  }
  places_.resize(end);
  for (const auto [at, number] : unfiled_) places_[pairs_[number].first_place + pairs_[number].places++] = at;
  unfiled_.clear();
}

}  // namespace tokbin
