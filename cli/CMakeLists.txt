reprise_library(reprise_launcher
  SOURCES child_process.cc run_identity.cc service_metrics.cc spare_stores.cc supervisor.cc
          worker_shares.cc
  DEPS reprise_flags reprise_net)

reprise_program(reprise
  SOURCES admin.cc chat.cc check.cc demo.cc main.cc plan.cc pull.cc replay.cc serve.cc simulate.cc
          status.cc tenants.cc tokenize.cc verify.cc
          bench/bench.cc bench/load_driver.cc bench/report.cc bench/workload.cc
          client.cc line_reader.cc reply_printer.cc terminal.cc
  DEPS reprise_chat reprise_model reprise_host_kernels reprise_hub reprise_launcher reprise_channel
       reprise_scheduler_options reprise_simulator reprise_text reprise_trace reprise_worker_options
       PkgConfig::libedit)
# The commands wait on servers. Light optimisation builds them much faster.
target_compile_options(reprise PRIVATE -Og)
