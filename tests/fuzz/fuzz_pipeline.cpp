// A new tokenizer for each input, well formed or damaged.
#include "trial.h"

namespace tokbin {

extern "C" int LLVMFuzzerInitialize(int*, char***) { return without_huge_pages(); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider choices(data, size);
  const Case it(choices, kFamilies);
  check_or_damage(it, it.spec);
  return 0;
}

}  // namespace tokbin
