#include "trainer.h"

#include <stdexcept>

namespace tokbin {

Trainer::Trainer(const std::vector<std::pair<std::string_view, uint64_t>>& pieces)
    : sizes_(256, 1), exposures_(256) {
  size_t cells = 1;
  for (const auto& [text, count] : pieces) cells += text.size() + 1;
  if (cells >= kGap) throw std::length_error("the distinct pieces hold more than 4 GB");
  cells_.reserve(cells);
  piece_of_cell_.reserve(cells);
  cells_.push_back(kGap);

  std::vector<Pair> byte_pairs(256 * 256);
  for (const auto& [text, count] : pieces) {
    for (const char each : text) {
      const auto byte = static_cast<uint8_t>(each);
      if (cells_.back() != kGap) {
        Pair& pair = byte_pairs[cells_.back() << 8 | byte];
        pair.count += count;
        pair.places.push_back(static_cast<uint32_t>(cells_.size() - 1));
      }
      exposures_[byte] += count;
      cells_.push_back(byte);
    }
    cells_.push_back(kGap);
    piece_of_cell_.resize(cells_.size(), static_cast<uint32_t>(piece_counts_.size()));
    piece_counts_.push_back(count);
  }
  for (size_t number = 0; number < byte_pairs.size(); ++number) {
    if (byte_pairs[number].places.empty()) continue;
    queue_.push({byte_pairs[number].count, key_of(number >> 8, number & 0xFF)});
    pairs_.emplace(key_of(number >> 8, number & 0xFF), std::move(byte_pairs[number]));
  }
}

bool Trainer::merge_once() {
  while (!queue_.empty()) {
    const auto [queued_count, key] = queue_.top();
    queue_.pop();
    Pair& pair = pairs_.at(key);
    if (pair.count > 0 && pair.count != queued_count) {
      queue_.push({pair.count, key});
      continue;
    }
    const bool occurs = pair.count > 0;
    if (occurs) {
      merge_counts_.push_back(pair.count);
      apply(static_cast<uint32_t>(key >> 32), static_cast<uint32_t>(key), pair.places);
    }
    pairs_.erase(key);
    if (occurs) return true;
  }
  return false;
}

void Trainer::apply(uint32_t left, uint32_t right, const std::vector<uint32_t>& places) {
  const auto token = static_cast<uint32_t>(sizes_.size());
  merges_.push_back({left, right});
  sizes_.push_back(sizes_[left] + sizes_[right]);
  exposures_.push_back(0);
  before_.resize(sizes_.size());
  after_.resize(sizes_.size());

  std::vector<uint64_t> gained_keys;
  const auto move = [&](Side& side, uint64_t lost, uint64_t gained, uint32_t place, uint64_t count) {
    if (side.for_token != token) {
      side = {token, &pairs_[lost], &pairs_[gained]};
      gained_keys.push_back(gained);
    }
    side.lost->count -= count;
    side.gained->count += count;
    side.gained->places.push_back(place);
  };

  for (size_t number = 0; number < places.size(); ++number) {
    if (number + 8 < places.size()) {
      __builtin_prefetch(&cells_[places[number + 8]]);
      __builtin_prefetch(&piece_of_cell_[places[number + 8]]);
    }
    const uint32_t at = places[number], middle = at + sizes_[left], end = at + sizes_[token];
    if (cells_[at] != left || cells_[middle] != right) continue;
    const uint64_t count = piece_counts_[piece_of_cell_[at]];
    if (cells_[at - 1] != kGap) {
      const uint32_t before = cells_[at - 1] & ~kLater;
      move(before_[before], key_of(before, left), key_of(before, token), at - sizes_[before], count);
    }
    if (const uint32_t after = cells_[end]; after != kGap) {
      move(after_[after], key_of(right, after), key_of(token, after), at, count);
    }
    cells_[at] = token;
    cells_[middle] = cells_[end - 1] = token | kLater;
    exposures_[left] -= count;
    exposures_[right] -= count;
    exposures_[token] += count;
  }
  for (const uint64_t key : gained_keys) queue_.push({pairs_[key].count, key});
}

}  // namespace tokbin
