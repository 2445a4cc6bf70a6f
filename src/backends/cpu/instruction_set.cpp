#include "backends/cpu/instruction_set.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace quire::cpu {
namespace {

#if defined(__x86_64__)
// Older compilers have no name for F16C in __builtin_cpu_supports.
bool has_f16c() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
}

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

}  // namespace

std::vector<InstructionSet> supported_instruction_sets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  if (has_avx512() && __builtin_cpu_supports("avx512vnni")) {
    if (__builtin_cpu_supports("avx512bf16")) sets.push_back({"avx512-bf16", avx512_bf16_kernels});
    sets.push_back({"avx512-vnni", avx512_vnni_kernels});
  }
  if (has_avx512()) sets.push_back({"avx512", avx512_kernels});
  if (has_avx2()) sets.push_back({"avx2", avx2_kernels});
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0 && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
    sets.push_back({"neon-bf16", neon_bf16_kernels});
  sets.push_back({"neon", neon_kernels});
#endif
  sets.push_back({"portable", portable_kernels});
  return sets;
}

}  // namespace quire::cpu
