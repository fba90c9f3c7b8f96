reprise_library(reprise_reference_backend
  SOURCES reference_backend.cc reference_operations.cc reference_sampler.cc
  DEPS reprise_host_kernels)
