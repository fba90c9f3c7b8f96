# A library, so that making inputs and float64 answers is optimised.
reprise_library(kernels_test_support
  SOURCES device.cc exact.cc inputs.cc
  DEPS reprise_kernel_contract GTest::gtest)

reprise_test(kernels_test
  SOURCES adapter_test.cc
          attention_test.cc backends.cc delta_test.cc expert_test.cc fp8_inputs_test.cc
          fusion_test.cc kernel_test.cc latent_test.cc numerics_test.cc product_test.cc
          quantised_test.cc row_test.cc sampling_test.cc state_test.cc step_test.cc
          tile_bands_test.cc
  DEPS kernels_test_support reprise_cpu_backend reprise_reference_backend)
if(REPRISE_HAS_CUDA)
  target_link_libraries(kernels_test PRIVATE reprise_cuda)
endif()

# Apart, so that the sanitizers can run it without the kernels' cases.
reprise_test(cpu_support_test SOURCES cpu_support_test.cc DEPS reprise_cpu_backend)
