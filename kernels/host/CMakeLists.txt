reprise_library(reprise_host_kernels
  SOURCES host_backend.cc host_operations.cc host_program.cc machine.cc
  DEPS reprise_kernel_contract)
