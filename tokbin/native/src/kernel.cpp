#include "kernel.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace tokbin {

const InstructionSet& choose_instruction_set(bool force_portable) {
  if (force_portable) return kPortable;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
      __builtin_cpu_supports("popcnt") && __builtin_cpu_supports("aes")) {
    return kAvx2;
  }
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
  return kNeon;
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_CRC32) return kNeon;
#endif
  return kPortable;
}

}  // namespace tokbin
