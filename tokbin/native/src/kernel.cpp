#include "kernel.h"

namespace tokbin {

const InstructionSet& choose_instruction_set(bool force_portable) {
  if (force_portable) return kPortable;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
      __builtin_cpu_supports("popcnt") && __builtin_cpu_supports("aes")) {
    return kAvx2;
  }
#endif
  return kPortable;
}

}  // namespace tokbin
