#include "unicode.h"

namespace tokbin {
namespace {

struct Run {
  uint16_t traits;
  uint32_t length;
};

constexpr Run kRuns[] = {
#include "unicode_runs.inc"
};

constexpr unsigned kHan = 256;

unsigned han_apart(unsigned traits) {
  if (!(traits & kHan)) return traits & ~unsigned{kCjk};
  return kCjk | (traits & kNumber) | (traits & (kSymbol | kMark) ? kSymbol : 0);
}

}  // namespace

TraitTable::TraitTable(bool sets_han_apart) {
  for (const auto& [traits, length] : kRuns) {
    traits_.insert(traits_.end(), length, static_cast<uint8_t>(sets_han_apart ? han_apart(traits) : traits));
  }
}

const TraitTable& TraitTable::get() {
  static const TraitTable table(false);
  return table;
}

const TraitTable& TraitTable::with_han() {
  static const TraitTable table(true);
  return table;
}

}  // namespace tokbin
