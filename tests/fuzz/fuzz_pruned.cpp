// Pruned BPE, against a reference that keeps what each part writes as it merges.
#include "trial.h"

namespace tokbin {

extern "C" int LLVMFuzzerInitialize(int*, char***) { return without_huge_pages(); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider choices(data, size);
  Case it(choices, kByteFamilies);
  prune(it.spec, choices);
  check_or_damage(it, it.spec);
  return 0;
}

}  // namespace tokbin
