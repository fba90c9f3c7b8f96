set(any_gpu_sources
  ops/adapters/adapters.cu
  backend/step_copy.cu ops/attention/decode.cu ops/attention/prefill_sm80.cu
  ops/attention/rotation.cu ops/attention/span_merge.cu ops/attention/widen_pages.cu
  ops/dense/fill.cu ops/dense/gate.cu
  ops/dense/product_sm80.cu ops/dense/rowwise.cu ops/experts/route.cu ops/experts/traffic.cu
  ops/latent/attend.cu ops/latent/best_keys.cu ops/latent/indexer.cu ops/latent/store.cu
  ops/sampling/sampler.cu
  ops/recurrent/prepare.cu ops/recurrent/scan.cu runtime/loaded_code.cu)
set(hopper_sources
  ops/attention/prefill_sm90.cu ops/dense/fp8_inputs.cu ops/dense/fp8_sm90.cu
  ops/dense/fp8_wide_sm90.cu ops/dense/narrow_sm90.cu ops/dense/routed_sm90.cu
  ops/dense/wide_sm90.cu ops/latent/attend_paired_sm90.cu ops/latent/attend_sm90.cu
  ops/latent/indexer_sm90.cu)
set_source_files_properties(${any_gpu_sources} collectives/device_copy.cu PROPERTIES
  COMPILE_OPTIONS "${REPRISE_CUDA_ANY_GPU}")
set_source_files_properties(${hopper_sources} PROPERTIES
  COMPILE_OPTIONS "${REPRISE_CUDA_HOPPER}" COMPILE_DEFINITIONS REPRISE_HOPPER_ONLY)

reprise_library(reprise_cuda
  SOURCES ${any_gpu_sources} ${hopper_sources}
          backend/cuda_backend.cc backend/cuda_copy_queue.cc backend/cuda_operations.cc
          backend/cuda_program.cc backend/cuda_weight.cc backend/program_context.cc
          backend/step_packer.cc backend/step_timer.cc
          ops/attention/planner.cc ops/attention/shared_keys.cc ops/attention/task_planner.cc
          ops/attention/widening.cc
          ops/dense/cublaslt.cc ops/dense/kernel_choice.cc
          ops/dense/tuner.cc ops/experts/experts.cc ops/latent/latent.cc
          runtime/gpu.cc runtime/shared_library.cc runtime/stager.cc runtime/tensor_map.cc
  DEPS reprise_host_kernels CUDA::cudart_static ${CMAKE_DL_LIBS})
set_source_files_properties(runtime/shared_library.cc PROPERTIES
  COMPILE_DEFINITIONS REPRISE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
target_compile_definitions(reprise_cuda INTERFACE REPRISE_HAS_CUDA)
# fmt 9 turns constexpr off for nvcc, and then its own C++20 code does not compile.
target_compile_definitions(reprise_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)

reprise_library(reprise_cuda_communicators
  SOURCES collectives/copy_communicator.cc collectives/device_copy.cu
          collectives/nccl_communicator.cc collectives/nccl_session.cc
  DEPS reprise_cuda)
