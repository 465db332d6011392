#include "unicode.h"

namespace tokbin {
namespace {

struct Run {
  uint8_t char_class;
  uint32_t length;
};

constexpr Run kRuns[] = {
#include "unicode_runs.inc"
};

}  // namespace

ClassTable::ClassTable() {
  for (const Run& run : kRuns) classes_.insert(classes_.end(), run.length, CharClass{run.char_class});
}

const ClassTable& ClassTable::get() {
  static const ClassTable table;
  return table;
}

}  // namespace tokbin
