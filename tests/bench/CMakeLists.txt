if(REPRISE_HAS_CUDA)
  reprise_test_program(step_bench
    SOURCES step_bench.cc
    DEPS reprise_adapters reprise_backends reprise_cuda_communicators reprise_flags reprise_ranks)
endif()
reprise_test_program(cpu_bench
  SOURCES cpu_bench.cc
  DEPS reprise_cpu_backend reprise_model benchmark::benchmark)
reprise_test_program(tokenizer_bench SOURCES tokenizer_bench.cc DEPS reprise_text benchmark::benchmark)
reprise_test_program(template_bench SOURCES template_bench.cc DEPS reprise_chat benchmark::benchmark)
reprise_test_program(mask_bench SOURCES mask_bench.cc DEPS reprise_constraint)
reprise_test_program(routing_bench SOURCES routing_bench.cc DEPS reprise_routing benchmark::benchmark)
reprise_test_program(scheduler_bench
  SOURCES scheduler_bench.cc
  DEPS reprise_cache reprise_launcher reprise_checkpoint reprise_rpc)
add_dependencies(scheduler_bench reprise-scheduler)

reprise_test_program(tiers_bench SOURCES raw_rates.cc tiers_bench.cc DEPS reprise_worker)
reprise_test_program(load_bench SOURCES load_bench.cc raw_rates.cc DEPS reprise_plan reprise_worker)
