#include "reference.h"

#include <oniguruma.h>

#include "check.h"
#include "nfc.h"

namespace tokbin {
namespace {

using Strings = std::vector<std::string>;

const uint8_t* bytes_of(const std::string& text) { return reinterpret_cast<const uint8_t*>(text.data()); }

// The first match that starts at `from` or later, or an empty one at the text's end.
std::pair<size_t, size_t> search(const std::string& pattern, const std::string& text, size_t from = 0) {
  static OnigEncoding utf8 = ONIG_ENCODING_UTF8;
  static OnigRegion* const region = (onig_initialize(&utf8, 1), onig_region_new());
  static auto& compiled = *new std::map<std::string, OnigRegex>;  // still reachable at exit, so not a leak
  OnigRegex& regex = compiled[pattern];
  CHECK(regex || onig_new(&regex, bytes_of(pattern), bytes_of(pattern) + pattern.size(), ONIG_OPTION_NONE,
                          utf8, ONIG_SYNTAX_RUBY, nullptr) == ONIG_NORMAL);
  const uint8_t *begin = bytes_of(text), *end = begin + text.size();
  const int found = onig_search(regex, begin, end, begin + from, end, region, ONIG_OPTION_NONE);
  CHECK(found >= ONIG_MISMATCH);
  if (found == ONIG_MISMATCH) return {text.size(), text.size()};
  return {region->beg[0], region->end[0]};
}

Strings patterns_of(Family family) {
  const std::string gpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const std::string suffix = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", prefix = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string cased = prefix + "(?:" + upper + "*" + lower + "+)|" + prefix + upper + "+" + lower + "*";
  const std::string one = R"(\p{N})", three = R"(\p{N}{1,3})", other = R"(| ?[^\s\p{L}\p{N}]+)";
  const std::string white = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)", lines = R"([\r\n]*)" + white;
  const std::string paths = R"([\r\n/]*)" + white, word = suffix + "|" + prefix;
  switch (family) {
    case Family::kGpt2:
      return {gpt2};
    case Family::kSmolLm:
      return {one, gpt2};
    case Family::kCl100k:
      return {word + R"(\p{L}+|)" + three + other + lines};
    case Family::kQwen2:
      return {word + R"(\p{L}+|)" + one + other + lines};
    case Family::kQwen35:
      return {word + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+)" + lines};
    case Family::kO200k:
      return {"(?:" + cased + ")" + suffix + "?|" + three + other + paths};
    case Family::kTekken:
      return {cased + "|" + one + other + paths};
    case Family::kKimi: {
      const std::string up = "[" + upper + R"(&&[^\p{Han}]])", low = "[" + lower + R"(&&[^\p{Han}]])";
      const std::string words = prefix + up + "*" + low + "+|" + prefix + up + "+" + low + "*";
      return {R"(\p{Han}+|(?:)" + words + ")" + suffix + "?|" + three + other + lines};
    }
    case Family::kDeepSeek:
      return {three, "[\u4e00-\u9fa5\u3040-\u30ff]+",
              R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+)" + lines};
    case Family::kSentencePiece:
      return {};
  }
  std::abort();
}

// The standard's three steps over the whole text. Only the tables are the kernel's.
std::string nfc(const std::string& text) {
  const NfcTables& tables = NfcTables::get();
  const auto rank = [&](uint32_t code) { return tables.traits(code) & kMarkRank; };
  std::vector<uint32_t> parts, codes;
  for (size_t at = 0; at < text.size(); at += char_size(text[at])) {
    tables.decompose(code_point(bytes_of(text) + at), parts);
  }
  for (size_t next = 1; next < parts.size(); ++next) {
    for (size_t at = next; at > 0 && rank(parts[at]) && rank(parts[at]) < rank(parts[at - 1]); --at) {
      std::swap(parts[at], parts[at - 1]);
    }
  }
  std::optional<size_t> starter;
  for (const uint32_t part : parts) {
    const bool is_unblocked = starter && (*starter + 1 == codes.size() || rank(codes.back()) < rank(part));
    if (const uint32_t joined = is_unblocked ? tables.joined(codes[*starter], part) : 0) {
      codes[*starter] = joined;
      continue;
    }
    if (rank(part) == 0) starter = codes.size();
    codes.push_back(part);
  }
  std::string normal;
  for (const uint32_t code : codes) {
    uint8_t bytes[ONIGENC_CODE_TO_MBC_MAXLEN];
    normal.append(bytes, bytes + ONIGENC_CODE_TO_MBC(ONIG_ENCODING_UTF8, code, bytes));
  }
  return normal;
}

std::string changed(const StageSpec& stage, std::string text, bool at_start) {
  if (stage.rewrite == Rewrite::kNfc) text = nfc(text);
  for (size_t at = 0; stage.rewrite == Rewrite::kSpaces && (at = text.find("\u2581", at)) != text.npos;) {
    text.replace(at, 3, " ");
  }
  const bool if_missing =
      stage.prefix == Prefix::kIfMissing || (stage.prefix == Prefix::kIfMissingAtStart && at_start);
  return stage.prefix == Prefix::kAlways || (if_missing && text[0] != ' ') ? ' ' + text : text;
}

}  // namespace

Reference::Reference(const Spec& spec) : spec_(spec) {
  for (size_t rank = 0; rank < spec.merges.size(); ++rank) {
    ranks_[{spec.merges[rank].left, spec.merges[rank].right}] = rank;
  }
}

Ids Reference::encode(const std::string& text) const {
  Ids ids;
  run_stage(0, text, true, ids);
  return ids;
}

bool Reference::is_utf8(const std::string& text) {
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t at = 0, size; at < text.size(); at += size) {
    const uint8_t* lead = bytes_of(text) + at;
    size = char_size(*lead);
    if (is_tail(*lead) || *lead >= 0xF8 || at + size > text.size()) return false;
    const uint32_t code = code_point(lead);
    const bool is_scalar = code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
    if (!std::all_of(lead + 1, lead + size, is_tail) || code < kLeast[size] || !is_scalar) return false;
  }
  return true;
}

bool Reference::knows(const std::string& text) { return search(R"(\p{Cn})", text).first == text.size(); }

// Each pattern cuts the pieces that the one before it left, on both sides of each match.
Strings Reference::split(Family family, const std::string& text) {
  Strings pieces{text};
  for (const std::string& pattern : patterns_of(family)) {
    for (const std::string& piece : std::exchange(pieces, {})) {
      for (size_t done = 0; done < piece.size();) {
        const auto [begin, end] = search(pattern, piece, done);
        if (begin > done) pieces.push_back(piece.substr(done, begin - done));
        if (end > begin) pieces.push_back(piece.substr(begin, end - begin));
        done = end;
      }
    }
  }
  return pieces;
}

Strings Reference::symbols(const Spec& spec, const std::string& text) {
  Strings symbols;
  for (size_t at = 0, size; at < text.size(); at += size) {
    size = spec.family == Family::kSentencePiece ? char_size(text[at]) : 1;
    if (spec.byte_ids[bytes_of(text)[at]] != kNoToken) symbols.push_back(text.substr(at, size));
  }
  return symbols;
}

void Reference::run_stage(size_t number, const std::string& text, bool at_start, Ids& ids) const {
  if (number == spec_.stages.size()) {
    for (const std::string& piece : split(spec_.family, text)) {
      spec_.takes_fewest ? take_fewest(piece, ids) : merge(piece, ids);
    }
    return;
  }
  const StageSpec& stage = spec_.stages[number];
  size_t done = 0;
  const auto pass_on = [&](const std::string& stretch) {
    const bool is_first = at_start && done == 0;
    if (!stretch.empty()) run_stage(number + 1, changed(stage, stretch, is_first), is_first, ids);
  };
  for (size_t at = 0; at < text.size();) {
    const AddedToken* longest = nullptr;
    for (const AddedToken& token : stage.added) {
      const bool is_longer = !longest || token.text.size() >= longest->text.size();
      if (is_longer && text.compare(at, token.text.size(), token.text) == 0) longest = &token;
    }
    std::string before = longest ? text.substr(done, at - done) : "";
    at += longest ? longest->text.size() : 1;
    if (!longest || longest->is_plain_text) continue;
    if (longest->takes_white_before) before.resize(search(R"((?<!\s)\s+\z)", before).first);
    if (longest->takes_white_after) at = search(R"(\S)", text, at).first;
    pass_on(before);
    ids.push_back(longest->id);
    done = at;
  }
  pass_on(text.substr(done));
}

bool Reference::is_visible(const std::string& text) const {
  const auto found = spec_.tokens.find(text);
  return found != spec_.tokens.end() && found->second < spec_.first_internal_id;
}

void Reference::merge(const std::string& piece, Ids& ids) const {
  if (spec_.ignores_merges && is_visible(piece)) return ids.push_back(spec_.tokens.at(piece));
  Ids parts;
  for (const std::string& symbol : symbols(spec_, piece)) {
    if (spec_.tokens.count(symbol)) {
      parts.push_back(spec_.tokens.at(symbol));
    } else {
      for (const uint8_t byte : symbol) parts.push_back(spec_.byte_ids[byte]);
    }
  }
  const auto rank_at = [&](size_t at) {
    const auto found = at + 1 < parts.size() ? ranks_.find({parts[at], parts[at + 1]}) : ranks_.end();
    return found == ranks_.end() ? SIZE_MAX : found->second;
  };
  std::vector<Ids> written;  // for each part: itself, or what its two parts write if it is internal
  for (const uint32_t part : parts) written.push_back({part});
  std::vector<size_t> ranks;
  for (size_t at = 0; at < parts.size(); ++at) ranks.push_back(rank_at(at));
  while (!parts.empty()) {
    const size_t at = std::min_element(ranks.begin(), ranks.end()) - ranks.begin();
    if (ranks[at] == SIZE_MAX) break;
    parts[at] = spec_.merges[ranks[at]].result;
    written[at].insert(written[at].end(), written[at + 1].begin(), written[at + 1].end());
    if (parts[at] < spec_.first_internal_id) written[at] = {parts[at]};
    written.erase(written.begin() + at + 1);
    parts.erase(parts.begin() + at + 1);
    ranks.erase(ranks.begin() + at + 1);
    ranks[at] = rank_at(at);
    if (at > 0) ranks[at - 1] = rank_at(at - 1);
  }
  for (const Ids& each : written) ids.insert(ids.end(), each.begin(), each.end());
}

// Tries every token at every place. Of equally short encodings, it takes the one whose first token is longest.
void Reference::take_fewest(const std::string& piece, Ids& ids) const {
  std::string kept;
  for (const std::string& symbol : symbols(spec_, piece)) kept += symbol;
  std::vector<size_t> count(kept.size() + 1);                   // of the tokens from each place on
  std::vector<std::pair<size_t, uint32_t>> first(kept.size());  // the first one's size and id
  for (size_t at = kept.size(); at-- > 0;) {
    first[at] = {1, spec_.byte_ids[bytes_of(kept)[at]]};
    // In the map's order, a token comes after those that it starts with.
    auto token = spec_.tokens.lower_bound(kept.substr(at, 1));
    for (; token != spec_.tokens.end() && token->first[0] == kept[at]; ++token) {
      const auto& [text, id] = *token;
      if (id >= spec_.first_internal_id || kept.compare(at, text.size(), text) != 0) continue;
      if (count[at + text.size()] <= count[at + first[at].first]) first[at] = {text.size(), id};
    }
    count[at] = count[at + first[at].first] + 1;
  }
  for (size_t at = 0; at < kept.size(); at += first[at].first) ids.push_back(first[at].second);
}

}  // namespace tokbin
