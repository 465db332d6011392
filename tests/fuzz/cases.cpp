#include "cases.h"

#include <sys/prctl.h>

#include <random>
#include <set>

namespace tokbin {
namespace {

constexpr const char* kRareCharacters[] = {
    "\u00A0", "\u0085", "\u3000", "\u2028", "\u200B",     "\u2581",     "\u0436",     "\u0416",    "\u00E9",
    "\u017F", "\u01C5", "\u02B0", "\u0301", "\u0323",     "\u0344",     "\u3099",     "\u212B",    "\u0958",
    "\u1100", "\u1161", "\u11A8", "\uAC00", "\u4E2D",     "\u6587",     "\u304B",     "\u0E01",    "\u30FB",
    "\u00B2", "\u0663", "\u2163", "\u20AC", "\U00020000", "\U0001F600", "\U0001D7D8", "\U0001D160"};

void add_token(Spec& spec, const std::string& text) { spec.tokens.emplace(text, 256 + spec.tokens.size()); }

void add_symbols(Spec& spec, const std::string& text, FuzzedDataProvider& choices) {
  const bool from_characters = spec.family == Family::kSentencePiece;
  for (uint32_t byte = 0; byte < 256; ++byte) spec.byte_ids[byte] = byte;
  for (int left = choices.PickValueInArray({0, 0, 1, 2}); left > 0 && !from_characters; --left) {
    spec.byte_ids[static_cast<uint8_t>(text[choices.ConsumeIntegralInRange<size_t>(0, text.size())])] =
        kNoToken;
  }
  for (const uint8_t byte : text + ' ') {  // no others, as each token costs a new encoder a page fault
    if (spec.byte_ids[byte] == kNoToken || (from_characters && byte >= 0x80)) continue;
    spec.tokens[std::string(1, static_cast<char>(byte))] = byte;
  }
  for (const std::string& symbol : Reference::symbols(spec, text)) {
    if (static_cast<uint8_t>(symbol.back()) % 4) add_token(spec, symbol);  // the others fall back to bytes
  }
}

// As training does, but it joins any two neighbours. With `again` it starts over, so that a token may get
// a second merge.
void add_merges(Spec& spec, const std::string& text, size_t count, bool again, std::mt19937& random) {
  std::set<std::pair<std::string, std::string>> known;
  std::vector<std::string> parts;
  for (size_t turn = 0; turn < count; ++turn) {
    if (parts.size() < 2 || (again && random() % 8 == 0)) parts = Reference::symbols(spec, text);
    if (parts.size() < 2) return;
    const size_t chosen = random() % (parts.size() - 1);
    const std::string left = parts[chosen], right = parts[chosen + 1];
    if (!spec.tokens.count(left) || !spec.tokens.count(right)) continue;
    if (known.emplace(left, right).second) add_merge(spec, left, right);
    for (const std::string& part : std::exchange(parts, {})) {
      if (part == right && !parts.empty() && parts.back() == left) {
        parts.back() += right;
      } else {
        parts.push_back(part);
      }
    }
  }
}

// Some whole characters of the text, and never none.
std::string excerpt(const std::string& text, FuzzedDataProvider& choices) {
  size_t begin = choices.ConsumeIntegralInRange<size_t>(0, text.size());
  size_t end = std::min(text.size(), begin + choices.ConsumeIntegralInRange<size_t>(1, 80));
  while (is_tail(text[begin])) --begin;
  while (is_tail(text[end])) ++end;
  return begin == end ? " " : text.substr(begin, end - begin);
}

template <class Items>
auto& any_of(Items& items, FuzzedDataProvider& choices) {
  return *std::next(items.begin(), choices.ConsumeIntegralInRange<size_t>(0, items.size() - 1));
}

}  // namespace

std::vector<std::string> documents_in(const std::string& bytes) {
  std::vector<std::string> documents(1);
  for (const char byte : bytes)
    byte == '\xFF' ? void(documents.emplace_back()) : documents.back().push_back(byte);
  return documents;
}

std::string mended(const std::string& bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size();) {
    const auto lead = static_cast<uint8_t>(bytes[at]);
    const std::string character = bytes.substr(at, char_size(lead));
    const bool is_valid = Reference::is_utf8(character);
    text += is_valid ? character : kRareCharacters[lead % std::size(kRareCharacters)];
    at += is_valid ? character.size() : 1;
  }
  return text;
}

void add_merge(Spec& spec, const std::string& left, const std::string& right) {
  add_token(spec, left + right);
  spec.merges.push_back({spec.tokens.at(left), spec.tokens.at(right), spec.tokens.at(left + right)});
}

Spec spec_for(Family family, const std::string& text, FuzzedDataProvider& choices) {
  Spec spec;
  spec.family = family;
  spec.ignores_merges = choices.ConsumeBool() && family != Family::kSentencePiece;
  add_symbols(spec, text, choices);
  std::mt19937 random(choices.ConsumeIntegral<uint8_t>());
  const size_t merges = choices.ConsumeIntegral<uint8_t>();
  add_merges(spec, text, merges, choices.ConsumeBool(), random);
  if (choices.ConsumeBool()) std::shuffle(spec.merges.begin(), spec.merges.end(), random);
  for (int left = choices.ConsumeIntegralInRange(0, 3); left > 0; --left)
    add_token(spec, excerpt(text, choices));

  for (StageSpec& stage : spec.stages) {
    stage.rewrite = choices.PickValueInArray({Rewrite::kNothing, Rewrite::kNfc, Rewrite::kSpaces});
    stage.prefix = choices.PickValueInArray(
        {Prefix::kNever, Prefix::kAlways, Prefix::kIfMissing, Prefix::kIfMissingAtStart});
    for (uint32_t left = choices.ConsumeIntegralInRange(0, 3); left > 0; --left) {
      stage.added.push_back({excerpt(text, choices), 65536 - left, choices.ConsumeBool(),
                             choices.ConsumeBool(), choices.ConsumeBool()});
    }
  }
  return spec;
}

void prune(Spec& spec, FuzzedDataProvider& choices) {
  // Internal ids may lie past 16 bits while the ids that are written do not.
  spec.first_internal_id = choices.PickValueInArray({2048, UINT16_MAX - 8});
  std::mt19937 random(choices.ConsumeIntegral<uint8_t>());
  const unsigned eighths = choices.PickValueInArray({4, 1, 7, 8});
  std::map<uint32_t, uint32_t> internal_ids;
  for (auto& [text, id] : spec.tokens) {
    if (text.size() == 1 || random() % 8 >= eighths) continue;
    const uint32_t internal_id = spec.first_internal_id + internal_ids.size();
    internal_ids[std::exchange(id, internal_id)] = internal_id;
  }
  for (Merge& merge : spec.merges) {
    for (uint32_t* id : {&merge.left, &merge.right, &merge.result}) {
      if (internal_ids.count(*id)) *id = internal_ids[*id];
    }
  }
}

void damage(Spec& spec, FuzzedDataProvider& choices) {
  const auto id = [&] {
    const uint32_t near =
        choices.PickValueInArray<uint32_t>({0, 0, 256, 512, UINT16_MAX, kNoToken, UINT32_MAX});
    return choices.ConsumeBool() ? choices.ConsumeIntegral<uint32_t>()
                                 : near + choices.ConsumeIntegral<uint8_t>();
  };
  const auto text = [&] { return choices.ConsumeRandomLengthString(80); };
  const int kind = choices.ConsumeIntegralInRange(0, 15);
  if (kind == 0) spec.ignores_merges = !spec.ignores_merges;
  if (kind == 1) spec.family = static_cast<Family>(choices.ConsumeIntegralInRange(0, kFamilies - 1));
  if (kind == 2) any_of(spec.byte_ids, choices) = id();
  if (kind == 3) spec.tokens[text()] = id();
  if (kind == 4) spec.merges.push_back({id(), id(), id()});
  if (kind == 5)
    any_of(spec.stages, choices).added.push_back({text(), id(), false, true, choices.ConsumeBool()});
  if (kind == 6 && !spec.tokens.empty()) any_of(spec.tokens, choices).second = id();
  if (kind == 7 && !spec.tokens.empty()) spec.tokens.erase(std::string(any_of(spec.tokens, choices).first));
  if (kind == 8 && !spec.merges.empty()) {
    Merge& merge = any_of(spec.merges, choices);
    *choices.PickValueInArray({&merge.left, &merge.right, &merge.result}) = id();
  }
  if (kind == 9) spec.first_internal_id = id();
  if (kind == 10) spec.takes_fewest = !spec.takes_fewest;
  if (kind >= 11 && !spec.merges.empty()) {  // often, since ids that exist get past the first checks
    Merge& merge = any_of(spec.merges, choices);
    const Merge other = any_of(spec.merges, choices);
    *choices.PickValueInArray({&merge.left, &merge.right, &merge.result}) =
        choices.PickValueInArray({other.left, other.right, other.result});
  }
}

Case::Case(FuzzedDataProvider& choices, int families) {
  const auto family = static_cast<Family>(choices.ConsumeIntegralInRange(0, families - 1));
  is_wide = choices.ConsumeBool();
  has_markers = choices.ConsumeBool();
  for_damage = choices.ConsumeBytes<uint8_t>(choices.remaining_bytes() / 4);
  documents = documents_in(choices.ConsumeBytesAsString(choices.remaining_bytes() / 2));
  std::string text;
  for (std::string& document : documents) text += document = mended(document);
  spec = spec_for(family, text, choices);
  documents.push_back(text);
  if (choices.ConsumeIntegral<uint8_t>() == 1) {  // longer than a queue, and than a window of merging
    while (!text.empty() && documents.back().size() < 6000) documents.back() += text;
  }
}

int without_huge_pages() { return prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); }

}  // namespace tokbin
