set(any_gpu_sources
  attention/decode.cu attention/prefill_sm80.cu attention/span_merge.cu
  experts/route.cu experts/traffic.cu latent/attend.cu latent/indexer.cu latent/store.cu
  product/fill.cu product/gate.cu product/product_sm80.cu rotation.cu rowwise.cu sampler.cu
  step_copy.cu)
set(hopper_sources
  attention/prefill_sm90.cu latent/attend_sm90.cu product/narrow_sm90.cu product/routed_sm90.cu
  product/wide_sm90.cu)
set_source_files_properties(${any_gpu_sources} PROPERTIES
  COMPILE_OPTIONS "${REPRISE_CUDA_AMPERE};${REPRISE_CUDA_HOPPER}")
set_source_files_properties(${hopper_sources} PROPERTIES COMPILE_OPTIONS "${REPRISE_CUDA_HOPPER}")

reprise_library(reprise_cuda
  SOURCES ${any_gpu_sources} ${hopper_sources}
          attention/planner.cc cuda_backend.cc cuda_copy_queue.cc cuda_operations.cc cuda_program.cc
          cuda_weight.cc experts/experts.cc gpu.cc latent/latent.cc product/cublaslt.cc
          product/kernel_choice.cc product/tuner.cc program_context.cc shared_library.cc
          step_packer.cc step_timer.cc tensor_map.cc
  DEPS reprise_kernel_contract CUDA::cudart_static ${CMAKE_DL_LIBS})
set_source_files_properties(shared_library.cc PROPERTIES
  COMPILE_DEFINITIONS REPRISE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
target_compile_definitions(reprise_cuda INTERFACE REPRISE_HAS_CUDA)
# fmt 9 turns constexpr off for nvcc, and then its own C++20 code does not compile.
target_compile_definitions(reprise_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)

set_source_files_properties(device_copy.cu PROPERTIES
  COMPILE_OPTIONS "${REPRISE_CUDA_AMPERE};${REPRISE_CUDA_HOPPER}")
reprise_library(reprise_cuda_communicators
  SOURCES copy_communicator.cc device_copy.cu nccl_communicator.cc nccl_session.cc
  DEPS reprise_cuda reprise_host_kernels)
