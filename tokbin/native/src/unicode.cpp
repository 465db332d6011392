#include "unicode.h"

namespace tokbin {
namespace {

struct Run {
  uint8_t traits;
  uint32_t length;
};

constexpr Run kRuns[] = {
#include "unicode_runs.inc"
};

}  // namespace

TraitTable::TraitTable() {
  for (const Run& run : kRuns) traits_.insert(traits_.end(), run.length, run.traits);
}

const TraitTable& TraitTable::get() {
  static const TraitTable table;
  return table;
}

}  // namespace tokbin
