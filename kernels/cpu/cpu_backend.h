#pragma once

#include <memory>
#include <string>

#include "kernels/contract/backend.h"

namespace reprise {

struct CpuOptions {
  // For each program, counting the thread that calls Launch. 0: every core this process may use.
  int threads = 0;
  // "avx512-bf16", "avx512", "avx2" or "portable". Empty: $REPRISE_CPU_ISA, or else the best here.
  std::string isa;
};

// The threaded, vectorised backend. INVALID_ARGUMENT names an unknown instruction set, and
// FAILED_PRECONDITION one that this processor lacks.
StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options = {});

}  // namespace reprise
