#include "tests/kernels/backends.h"

#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#ifdef REPRISE_HAS_CUDA
#include "kernels/cuda/backend/cuda_backend.h"
#endif

namespace reprise {

std::vector<BackendCase> BackendCases() {
  return {
      {"reference", false, MakeReferenceBackend},
      {"cpu_one_thread", false, [] { return MakeCpuBackend({.threads = 1}); }},
      {"cpu_bf16", false, [] { return MakeCpuBackend({.threads = 4, .isa = "avx512-bf16"}); }},
      {"cpu_avx512", false, [] { return MakeCpuBackend({.threads = 5, .isa = "avx512"}); }},
      {"cpu_avx2", false, [] { return MakeCpuBackend({.threads = 3, .isa = "avx2"}); }},
#ifdef __aarch64__
      {"cpu_neon", false, [] { return MakeCpuBackend({.threads = 2, .isa = "neon"}); }},
#endif
      {"cpu_portable", false, [] { return MakeCpuBackend({.threads = 2, .isa = "portable"}); }},
#ifdef REPRISE_HAS_CUDA
      {"cuda", true, [] { return MakeCudaBackend(); }},
      {"cuda_own", true, [] { return MakeCudaBackend({.cublaslt = false}); }},
      {"cuda_sm80", true,
       [] { return MakeCudaBackend({.hopper_kernels = false, .cublaslt = false}); }},
#else
      {"cuda", true, [] { return FailedPrecondition("this build has no CUDA backend"); }},
#endif
  };
}

}  // namespace reprise
