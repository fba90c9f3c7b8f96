#pragma once

#include <string_view>

#include "kernels/cpu/routines.h"

namespace reprise::cpu {

struct InstructionSet {
  std::string_view name;
  const Routines* routines = nullptr;
};

// The set called `name`, or the best that this processor runs if `name` is empty.
StatusOr<InstructionSet> ChooseInstructionSet(std::string_view name);

// AVX-512's bf16 product takes subnormal numbers as zero, in operands and in sums. While one of
// these lives, all of this thread's arithmetic does, so that the other instruction sets agree.
// On processors other than x86-64 and Arm this does nothing.
class SubnormalsAsZero {
 public:
  SubnormalsAsZero();
  ~SubnormalsAsZero();
  SubnormalsAsZero(const SubnormalsAsZero&) = delete;
  SubnormalsAsZero& operator=(const SubnormalsAsZero&) = delete;

 private:
  [[maybe_unused]] unsigned saved_mode_ = 0;
};

// Backend::arithmetic, which is the same for every instruction set of a build.
#ifdef __x86_64__
inline constexpr std::string_view kArithmetic = "cpu/x86-64";
#elif defined(__aarch64__)
// Arm calls a result subnormal before it is rounded, and x86 after. That is the only difference,
// and it is seldom seen, but equal names promise equal bits.
inline constexpr std::string_view kArithmetic = "cpu/aarch64";
#else
inline constexpr std::string_view kArithmetic = "cpu/ieee-754";
#endif

}  // namespace reprise::cpu
