#include "nfc.h"

#include <algorithm>

namespace tokbin {
namespace {

struct MarkRow {
  uint32_t distance;
  uint8_t rank;
};

struct PartsRow {
  uint32_t distance, first, second = 0;
};

#include "nfc_tables.inc"

// A Hangul syllable's code is worked out from those of its lead, its vowel and its tail. Tail 0 is none.
constexpr uint32_t kFirstSyllable = 0xAC00, kFirstLead = 0x1100, kFirstVowel = 0x1161, kNoTail = 0x11A7;
constexpr uint32_t kLeads = 19, kVowels = 21, kTails = 28;

constexpr uint64_t pair_key(uint32_t first, uint32_t second) { return uint64_t{first} << 32 | second; }

const uint8_t* char_before(const uint8_t* at) {
  do --at;
  while ((*at & 0xC0) == 0x80);
  return at;
}

bool spells(const std::vector<uint32_t>& codes, const uint8_t* at, const uint8_t* end) {
  for (const uint32_t code : codes) {
    if (at == end || code_point(at) != code) return false;
    at += char_size(*at);
  }
  return at == end;
}

}  // namespace

NfcTables::NfcTables() : traits_(kCodes) {
  uint32_t code = 0;
  for (const MarkRow& row : kMarks) traits_[code += row.distance] = row.rank;

  code = 0;
  for (const PartsRow& row : kComposites) {
    traits_[code += row.distance] = kComposite;
    traits_[row.second] |= kJoiner;
    parts_[code] = {row.first, row.second};
    composites_[pair_key(row.first, row.second)] = code;
  }
  std::fill_n(&traits_[kFirstVowel], kVowels, kJoiner);
  std::fill_n(&traits_[kNoTail + 1], kTails - 1, kJoiner);

  code = 0;
  for (const PartsRow& row : kReplaced) {
    traits_[code += row.distance] = kRemoved;
    parts_[code] = {row.first, row.second};
  }
}

const NfcTables& NfcTables::get() {
  static const NfcTables tables;
  return tables;
}

uint32_t NfcTables::joined(uint32_t first, uint32_t second) const {
  const uint32_t lead = first - kFirstLead, syllable = first - kFirstSyllable;
  const uint32_t vowel = second - kFirstVowel, tail = second - kNoTail;
  if (lead < kLeads && vowel < kVowels) return kFirstSyllable + (lead * kVowels + vowel) * kTails;
  if (syllable < kLeads * kVowels * kTails && syllable % kTails == 0 && 0 < tail && tail < kTails)
    return first + tail;
  const auto found = composites_.find(pair_key(first, second));
  return found == composites_.end() ? 0 : found->second;
}

// Hangul syllables are left whole: they hold no mark to put in order, so their parts would only join again.
void NfcTables::decompose(uint32_t code, std::vector<uint32_t>& codes) const {
  const int kind = traits(code) & kNfcKind;
  if (kind != kComposite && kind != kRemoved) return codes.push_back(code);
  const auto [first, second] = parts_.at(code);
  decompose(first, codes);
  if (second) codes.push_back(second);
}

NfcRewriter::NfcRewriter(const uint8_t* begin, const uint8_t* end, std::vector<uint8_t>& out)
    : tables_(NfcTables::get()), begin_(begin), end_(end), copied_(begin), out_(out) {}

NfcRewriter::~NfcRewriter() = default;

const uint8_t* NfcRewriter::settle(const uint8_t* at) {
  if (stays(at)) return nullptr;
  const uint8_t* from = at;
  while (from != begin_ && !starts_stretch(from)) from = char_before(from);

  codes_.clear();
  const uint8_t* to = from;
  do {
    tables_.decompose(code_point(to), codes_);
    to += char_size(*to);
  } while (to != end_ && !starts_stretch(to));

  order_marks();
  compose();
  if (!spells(codes_, from, to)) replace(from, to);
  return to;
}

bool NfcRewriter::finish() {
  if (copied_ == begin_) return false;
  out_.insert(out_.end(), copied_, end_);
  return true;
}

// Joiners are everyday vowel signs in Bengali, Tamil and Malayalam, and seldom have anything to join. A
// starter can only join its neighbour, and so can a mark whose neighbour neither is nor hides another mark.
bool NfcRewriter::stays(const uint8_t* at) const {
  const uint32_t code = code_point(at);
  const uint8_t traits = tables_.traits(code);
  if ((traits & kNfcKind) != kJoiner || at == begin_) return false;
  const uint32_t before = code_point(char_before(at));
  return (traits == kJoiner || tables_.traits(before) == 0) && !tables_.joined(before, code);
}

// Nothing moves or joins across the start of such a character.
bool NfcRewriter::starts_stretch(const uint8_t* at) const {
  return (tables_.traits(code_point(at)) & ~kComposite) == 0;
}

void NfcRewriter::order_marks() {
  const auto rank = [this](uint32_t code) { return tables_.traits(code) & kMarkRank; };
  const auto lower = [&](uint32_t a, uint32_t b) { return rank(a) < rank(b); };
  for (auto last = codes_.begin(); last != codes_.end();) {
    const auto first = std::find_if(last, codes_.end(), rank);
    last = std::find_if_not(first, codes_.end(), rank);
    if (!std::is_sorted(first, last, lower)) std::stable_sort(first, last, lower);
  }
}

// A character joins the last starter unless a mark of its own class or a higher one is left between them.
void NfcRewriter::compose() {
  uint32_t* starter = nullptr;
  size_t kept = 0;
  int last_rank = 0;
  for (const uint32_t code : codes_) {
    const uint8_t traits = tables_.traits(code);
    const int rank = traits & kMarkRank;
    if (starter && (traits & kJoiner) && (last_rank == 0 || last_rank < rank)) {
      if (const uint32_t composite = tables_.joined(*starter, code)) {
        *starter = composite;
        continue;
      }
    }
    if (rank == 0) starter = &codes_[kept];
    codes_[kept++] = code;
    last_rank = rank;
  }
  codes_.resize(kept);
}

void NfcRewriter::replace(const uint8_t* from, const uint8_t* to) {
  if (copied_ == begin_) {
    // With a little to spare, as growing at the very end would hold a long text three times over.
    const size_t size = bytes_between(begin_, end_);
    out_.clear();
    out_.reserve(size + size / 16);
  }
  out_.insert(out_.end(), copied_, from);
  for (const uint32_t code : codes_) append_utf8(code, out_);
  copied_ = to;
}

}  // namespace tokbin
