reprise_library(reprise_cpu_backend
  SOURCES attention.cc cpu_backend.cc cpu_operations.cc experts.cc instruction_sets.cc
          latent_attention.cc packed_weight.cc sampler.cc thread_pool.cc thread_scratch.cc
          weight_arena.cc simd/avx2.cc simd/avx512.cc simd/avx512_bf16.cc simd/neon.cc
          simd/portable.cc
  DEPS reprise_host_kernels Threads::Threads)
# Each file of simd/ compiles the same headers for another instruction set.
set_target_properties(reprise_cpu_backend PROPERTIES UNITY_BUILD OFF)
