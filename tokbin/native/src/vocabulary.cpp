#include "vocabulary.h"

#include <numeric>
#include <stdexcept>

#include "merge.h"

namespace tokbin {
namespace {

const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

struct AnyInstructions;

constexpr size_t kLongestInternal = 1 << 12;

}  // namespace

Vocabulary::Vocabulary(const Model& model)
    : ids_(model.byte_ids.begin(), model.byte_ids.end()),
      sizes_(kBytes, 1),
      first_internal_id_(model.first_internal_id),
      pairs_(std::min(model.tokens.size(), model.merges.size())) {
  for (const uint32_t id : ids_) {
    require(id != kNoToken || !model.starts_from_characters, "a byte to fall back on has no token");
    if (id != kNoToken) largest_id_ = std::max(largest_id_, id);
  }
  require(first_internal_id_ <= kNoToken, "the first internal id is out of range");
  uint32_t last_id = largest_id_;
  for (const Token& token : model.tokens) {
    require(!token.text.empty(), "a token is empty");
    last_id = std::max(last_id, token.id);
    if (token.id < first_internal_id_) largest_id_ = std::max(largest_id_, token.id);
    // Writing its parts is recursive.
    require(token.id < first_internal_id_ || token.text.size() <= kLongestInternal, "an internal token is too long");
  }
  if (model.starts_from_characters) add_characters(model.tokens);
  require(last_id < kNoToken && ids_.size() + model.merges.size() <= kNoToken,
          "the vocabulary is too large for the kernel");
  require(largest_id_ < first_internal_id_, "a byte is internal");
  require(!model.starts_from_characters || (first_internal_id_ == kNoToken && !model.takes_fewest),
          "only byte-level BPE can be pruned, or take the fewest tokens");

  if (model.takes_fewest) add_fewest(model);
  const auto is_reached = fewest_ ? std::vector<bool>(model.tokens.size(), true) : add_merges(model, last_id);
  words_.reserve(model.tokens.size());
  for (size_t number = 0; number < model.tokens.size(); ++number) {
    const auto& [text, id] = model.tokens[number];
    if (id >= first_internal_id_) continue;
    if (!is_reached[number] || drops_any(text)) {
      if (model.ignores_merges && !fewest_) add_unmerged(model.tokens[number]);
    } else if (text.size() <= kLongestShort && text.find('\xFF') == text.npos) {
      words_.push_back({short_key(bytes_of(text), text.size(), bytes_of(text) + text.size()), id});
    }
  }
  guard_seams();
}

bool Vocabulary::drops_any(std::string_view text) const {
  return std::any_of(text.begin(), text.end(), [&](char byte) { return drops(static_cast<uint8_t>(byte)); });
}

void Vocabulary::add_fewest(const Model& model) {
  size_t total_bytes = 0;
  for (const Token& token : model.tokens) total_bytes += token.text.size();
  fewest_.emplace(total_bytes);
  for (const auto& [text, id] : model.tokens) {
    if (id >= first_internal_id_) continue;
    fewest_->add(text, id);
    for (size_t at = 1; at < text.size(); ++at) seams_.join(text.substr(0, at), text.substr(at));
  }
  for (uint32_t byte = 0; byte < kBytes; ++byte) fewest_->add(std::string(1, static_cast<char>(byte)), ids_[byte]);
}

void Vocabulary::add_characters(const std::vector<Token>& tokens) {
  characters_.resize(1);
  for (const auto& [text, id] : tokens) {
    const uint8_t lead = bytes_of(text)[0];
    if (lead < 0xC0 || text.size() != char_size(lead)) continue;
    const size_t code = code_point(bytes_of(text));
    require(code >= 0x80 && text.size() == 2u + (code >= 0x800) + (code >= 0x10000), "a token is not UTF-8");
    characters_.resize(std::max(characters_.size(), code + 1));
    characters_[code] = static_cast<uint32_t>(ids_.size());
    ids_.push_back(id);
    sizes_.push_back(static_cast<uint32_t>(text.size()));
  }
}

// Returns which tokens merging reaches.
std::vector<bool> Vocabulary::add_merges(const Model& model, uint32_t last_id) {
  first_merged_ = static_cast<uint32_t>(ids_.size());
  ids_.resize(first_merged_ + model.merges.size());
  sizes_.resize(ids_.size());
  if (last_id >= first_internal_id_) parts_.resize(ids_.size());
  return model.has_only_effective ? take_effective(model, last_id) : find_effective(model, last_id);
}

// Wherever a token is made, the merges inside it run as they do on its bytes alone. So of the merges that
// a file lists for it, one at most is ever applied: that of the two tokens which shorter merges leave.
// Keeping only those makes the table smaller and the seams more.
std::vector<bool> Vocabulary::find_effective(const Model& model, uint32_t last_id) {
  const auto merges = static_cast<uint32_t>(model.merges.size());
  // The merges that give each id, as linked lists.
  std::vector<uint32_t> first_rank_of(last_id + 1, kNoRank), next_rank(merges, kNoRank);
  for (uint32_t rank = 0; rank < merges; ++rank) {
    const uint32_t result = model.merges[rank].result;
    if (result <= last_id) next_rank[rank] = std::exchange(first_rank_of[result], rank);
  }
  std::vector<std::pair<size_t, size_t>> by_size;
  for (const Token& token : model.tokens) by_size.emplace_back(token.text.size(), by_size.size());
  std::sort(by_size.begin(), by_size.end());

  std::vector<bool> is_reached(model.tokens.size());
  std::vector<uint32_t> parts;
  for (const auto& [size, number] : by_size) {
    const auto& [text, id] = model.tokens[number];
    if (drops_any(text)) continue;
    parts.clear();
    merge<AnyInstructions>(*this, bytes_of(text), size, [&](uint32_t token) { parts.push_back(token); });
    is_reached[number] = parts.size() == 1 && ids_[parts[0]] == id;
    if (parts.size() != 2) continue;

    const uint32_t left = parts[0], right = parts[1];
    for (uint32_t rank = first_rank_of[id]; rank != kNoRank; rank = next_rank[rank]) {
      if (model.merges[rank].left != ids_[left] || model.merges[rank].right != ids_[right]) continue;
      require(sizes_[merged_token(rank)] == 0, "a token is ambiguous");
      add_merge(model.tokens[number], left, right, rank);
      is_reached[number] = true;
      break;
    }
  }
  return is_reached;
}

// Spares merging every token. Wrong merges can give wrong ids, but each token's size is still its parts' sum.
std::vector<bool> Vocabulary::take_effective(const Model& model, uint32_t last_id) {
  std::vector<uint32_t> number_of(last_id + 1, kNoToken), token_of(last_id + 1, kNoToken);  // by id
  const auto find = [&](const std::vector<uint32_t>& table, uint32_t id) {
    require(id <= last_id && table[id] != kNoToken, "a merge names a token that is not there");
    return table[id];
  };
  for (uint32_t token = first_merged_; token-- > 0;) {  // bytes that never occur may share a space's id
    if (ids_[token] <= last_id) token_of[ids_[token]] = token;
  }
  std::vector<bool> is_reached(model.tokens.size());
  for (uint32_t number = 0; number < model.tokens.size(); ++number) {
    const auto& [text, id] = model.tokens[number];
    number_of[id] = number;
    is_reached[number] = token_of[id] != kNoToken && sizes_[token_of[id]] == text.size();
  }
  for (uint32_t rank = 0; rank < model.merges.size(); ++rank) {
    const uint32_t number = find(number_of, model.merges[rank].result);
    token_of[model.tokens[number].id] = merged_token(rank);
    sizes_[merged_token(rank)] = static_cast<uint32_t>(model.tokens[number].text.size());
    is_reached[number] = true;
  }
  for (uint32_t rank = 0; rank < model.merges.size(); ++rank) {
    const Merge& each = model.merges[rank];
    const uint32_t left = find(token_of, each.left), right = find(token_of, each.right);
    require(pairs_.request(left, right).rank() == kNoRank, "a merge is listed twice");
    add_merge(model.tokens[number_of[each.result]], left, right, rank);
  }
  return is_reached;
}

void Vocabulary::add_merge(const Token& token, uint32_t left, uint32_t right, uint32_t rank) {
  require(size(left) + size(right) == token.text.size(), "a token is ambiguous");
  ids_[merged_token(rank)] = token.id;
  sizes_[merged_token(rank)] = static_cast<uint32_t>(token.text.size());
  if (!parts_.empty()) parts_[merged_token(rank)] = {left, right};
  pairs_.add(left, right, rank);
  if ((left | right) < kBytes) byte_pair_ranks_[left | right << 8] = rank;
  seams_.join(token.text.substr(0, sizes_[left]), token.text.substr(sizes_[left]));
}

std::vector<int64_t> Vocabulary::effective_ranks() const {
  std::vector<int64_t> ranks;
  for (uint32_t rank = 0; !fewest_ && merged_token(rank) < sizes_.size(); ++rank) {
    if (sizes_[merged_token(rank)] > 0) ranks.push_back(rank);
  }
  return ranks;
}

void Vocabulary::add_unmerged(const Token& token) {
  const uint8_t* bytes = bytes_of(token.text);
  unmerged_.emplace(token.text, token.id);
  unmerged_hints_[hint(bytes, token.text.size())] = true;
  // The splitter, which cuts before it looks anything up, must leave such a piece whole.
  for (size_t at = 1; at < token.text.size(); ++at) {
    if (bytes[at] >= 0xC0) seams_.join(token.text.substr(0, at), token.text.substr(at));
  }
}

void Vocabulary::guard_seams() {
  for (uint32_t number = 0; number < kBytes; ++number) {
    const auto byte = static_cast<uint8_t>(number);
    const bool inside_character = starts_from_characters() && is_tail(byte);
    // The neighbours of a dropped byte may merge with each other.
    for (uint32_t other = 0; other < kBytes && (drops(byte) || inside_character); ++other) {
      seams_.join_always(static_cast<uint8_t>(other), byte);
      if (drops(byte)) seams_.join_always(byte, static_cast<uint8_t>(other));
    }
    if (drops(byte) && (is_tail(byte) || char_size(byte) == 3)) seams_.ignore_contexts();
  }
}

}  // namespace tokbin
