add_subdirectory(draft)
add_subdirectory(engine)
add_subdirectory(kv)
add_subdirectory(model)
add_subdirectory(plan)
add_subdirectory(ranks)
add_subdirectory(server)
add_subdirectory(tiers)
add_subdirectory(verify)

reprise_library(reprise_worker_options SOURCES options.cc DEPS reprise_endpoint reprise_flags)

reprise_library(reprise_backends SOURCES backends.cc DEPS reprise_cpu_backend)
if(REPRISE_HAS_CUDA)
  target_link_libraries(reprise_backends PRIVATE reprise_cuda_communicators)
endif()

reprise_library(reprise_worker
  SOURCES loaded_model.cc sizing.cc worker.cc
  DEPS reprise_backends reprise_hub reprise_ranks reprise_verify reprise_worker_options)

reprise_program(reprise-worker
  SOURCES main.cc verify_command.cc
  DEPS reprise_plan reprise_worker_server)
