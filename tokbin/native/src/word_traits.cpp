#include "word_traits.h"

#include <numeric>

namespace tokbin {
namespace {

struct Run {
  uint16_t traits;
  uint32_t length;
};

struct Case {
  uint32_t upper, lower;
};

#include "word_tables.inc"

}  // namespace

WordTraits::WordTraits() : lower_(std::end(kCases)[-1].upper + 1) {
  traits_.reserve(0x110000);
  for (const Run& run : kRuns) traits_.insert(traits_.end(), run.length, run.traits);
  std::iota(lower_.begin(), lower_.end(), 0u);
  for (const Case& pair : kCases) lower_[pair.upper] = pair.lower;
}

const WordTraits& WordTraits::get() {
  static const WordTraits traits;
  return traits;
}

}  // namespace tokbin
