// The fewest-tokens encoder, plain and pruned, against a reference that has no trie, cache or cuts.
#include <random>

#include "trial.h"

namespace tokbin {
namespace {

// Tokens that no merge makes, and that may start or end inside a character. They make ties, and traps for greed.
void add_overlapping(Spec& spec, const std::string& text, FuzzedDataProvider& choices) {
  std::mt19937 random(choices.ConsumeIntegral<uint8_t>());
  for (int left = random() % 64; left > 0 && text.size() > 1; --left) {
    const size_t begin = random() % (text.size() - 1);
    spec.tokens.emplace(text.substr(begin, 2 + random() % 7), 256 + spec.tokens.size());
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) { return without_huge_pages(); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider choices(data, size);
  Case it(choices, kByteFamilies);
  it.spec.takes_fewest = true;
  add_overlapping(it.spec, it.documents.back(), choices);
  if (choices.ConsumeBool()) prune(it.spec, choices);
  check_or_damage(it, it.spec);
  return 0;
}

}  // namespace tokbin
