#include "kernels/cpu/instruction_sets.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#elif defined(__aarch64__)
#include <fpu_control.h>
#endif

namespace reprise::cpu {

// clang-format off
namespace avx512_bf16 { extern const Routines kRoutines; }
namespace avx512 { extern const Routines kRoutines; }
namespace avx2 { extern const Routines kRoutines; }
namespace neon { extern const Routines kRoutines; }
namespace portable { extern const Routines kRoutines; }
// clang-format on

StatusOr<InstructionSet> ChooseInstructionSet(std::string_view name) {
  // Best first. The routines of a set that cannot run here stay null.
  std::array<InstructionSet, 5> sets = {
      {{"avx512-bf16"}, {"avx512"}, {"avx2"}, {"neon"}, {"portable", &portable::kRoutines}}};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512bf16")) sets[0].routines = &avx512_bf16::kRoutines;
    sets[1].routines = &avx512::kRoutines;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("f16c")) {
    sets[2].routines = &avx2::kRoutines;
  }
  // By the figures that cpufp publishes, the bf16 product has twice the rate of fp32's on Zen 4 and
  // Zen 5, and half of it on Sapphire Rapids.
  if (__builtin_cpu_is("intel")) std::swap(sets[0], sets[1]);
#elif defined(__aarch64__)
  sets[3].routines = &neon::kRoutines;
#endif
  for (const InstructionSet& set : sets) {
    if (set.routines != nullptr && (name.empty() || name == set.name)) return set;
    if (name == set.name) return FailedPrecondition("this processor lacks {}", name);
  }
  return InvalidArgument(
      "the instruction set \"{}\" is not avx512-bf16, avx512, avx2, neon or portable", name);
}

#ifdef __x86_64__
SubnormalsAsZero::SubnormalsAsZero() : saved_mode_(_mm_getcsr()) {
  _mm_setcsr(saved_mode_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}
SubnormalsAsZero::~SubnormalsAsZero() { _mm_setcsr(saved_mode_); }
#elif defined(__aarch64__)
SubnormalsAsZero::SubnormalsAsZero() {
  constexpr fpu_control_t kFlushToZero = 1U << 24;  // Both operands and results.
  _FPU_GETCW(saved_mode_);
  _FPU_SETCW(saved_mode_ | kFlushToZero);
}
SubnormalsAsZero::~SubnormalsAsZero() { _FPU_SETCW(saved_mode_); }
#else
SubnormalsAsZero::SubnormalsAsZero() = default;
SubnormalsAsZero::~SubnormalsAsZero() = default;
#endif

}  // namespace reprise::cpu
