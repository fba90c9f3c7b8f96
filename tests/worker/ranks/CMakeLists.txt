reprise_test(ranks_test
  SOURCES ranks_test.cc remote_pages_test.cc
  DEPS reprise_cpu_backend reprise_ranks reprise_tiny_model)

if(REPRISE_HAS_CUDA)
  # It has NCCL's own name, so a program that is linked with it finds it when it loads NCCL.
  add_library(stand_in_nccl SHARED stand_in_nccl.cc)
  set_target_properties(stand_in_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
  target_include_directories(stand_in_nccl PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(stand_in_nccl PRIVATE CUDA::toolkit)
  reprise_test(nccl_session_test
    SOURCES nccl_session_test.cc
    DEPS reprise_cuda_communicators stand_in_nccl)
  # Unlike a RUNPATH, an RPATH comes before an LD_LIBRARY_PATH that has the real one.
  target_link_options(nccl_session_test PRIVATE LINKER:--disable-new-dtags)
endif()
