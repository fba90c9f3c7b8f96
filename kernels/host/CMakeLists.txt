reprise_library(reprise_host_kernels
  SOURCES host_backend.cc host_delta.cc
          host_latent.cc host_operations.cc host_program.cc machine.cc
          paged_rows.cc thread_ranks.cc
  DEPS reprise_kernel_contract)
