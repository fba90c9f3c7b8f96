if(REPRISE_HAS_CUDA)
  reprise_test_program(step_bench SOURCES step_bench.cc DEPS reprise_cuda reprise_flags reprise_model)
endif()
