reprise_library(reprise_backends SOURCES backends.cc DEPS reprise_cpu_backend)
if(REPRISE_HAS_CUDA)
  target_link_libraries(reprise_backends PRIVATE reprise_cuda_communicators)
endif()

reprise_library(reprise_worker
  SOURCES loaded_model.cc worker.cc
  DEPS reprise_adapters reprise_backends reprise_hub reprise_ranks reprise_sizing reprise_verify)

reprise_program(reprise-worker
  SOURCES main.cc verify_command.cc
  DEPS reprise_plan reprise_worker reprise_worker_server)
