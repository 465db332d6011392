// The tables of a compiled tokenizer file, whose merges the kernel takes without deriving them again.
// The bytes around the tables are read in Python: see fuzz_compiled_file.py.
#include "trial.h"

namespace tokbin {
namespace {

Spec compiled(const Spec& spec) {
  Spec saved = spec;
  saved.has_only_effective = true;
  saved.merges.clear();
  const std::vector<int64_t> ranks = pipeline_of(spec).vocabulary.effective_ranks();
  for (const int64_t rank : ranks) saved.merges.push_back(spec.merges.at(rank));
  return saved;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) { return without_huge_pages(); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider choices(data, size);
  Case it(choices, kFamilies);
  if (it.spec.family != Family::kSentencePiece) {
    if (choices.ConsumeBool()) prune(it.spec, choices);
    it.spec.takes_fewest = choices.PickValueInArray({false, false, false, true});
  }
  const Spec saved = compiled(it.spec);
  CHECK(compiled(saved).merges.size() == saved.merges.size());  // saving it again loses nothing
  check_or_damage(it, saved);
  return 0;
}

}  // namespace tokbin
