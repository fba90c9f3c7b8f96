reprise_library(reprise_scheduler_options
  SOURCES config/cors_origin.cc config/flags.cc routing/routing_policy.cc
          tenants/tenants_file.cc
  DEPS reprise_flags reprise_endpoint)

# The policies: plain data and a time, with no socket, thread or protobuf.
reprise_library(reprise_routing
  SOURCES routing/prefix_index.cc routing/prompt_history.cc routing/router.cc routing/slot_queue.cc
  DEPS reprise_cache absl::inlined_vector)

reprise_library(reprise_simulator
  SOURCES simulation/simulated_cache.cc simulation/simulator.cc
  DEPS reprise_routing reprise_trace)

set(fleet
  fleet/adapter_errand.cc fleet/adapter_ledger.cc
  fleet/capabilities.cc fleet/conversation_table.cc fleet/discovery.cc fleet/fleet.cc
  fleet/model_catalog.cc fleet/pool.cc fleet/purge_ledger.cc fleet/roll_call.cc
  fleet/served_model.cc fleet/usage_herald.cc fleet/worker_link.cc)
set(request
  request/answer_hint.cc request/generation.cc request/metrics.cc request/open_streams.cc
  request/prompt_maker.cc request/reply_assembler.cc request/reply_stream.cc request/request_path.cc
  request/resolve.cc request/route_keys.cc request/warmer.cc)
set(checks
  receipts/judge.cc receipts/receipt.cc receipts/receipt_backlog.cc receipts/receipt_log.cc
  request/auditor.cc request/fault_ledger.cc request/prompt_scores.cc request/receipt_check.cc)
set(accounts request/otlp.cc request/request_log.cc request/span_exporter.cc)
set(tenants
  tenants/buffer_budget.cc tenants/fair_executor.cc tenants/private_adapter_file.cc
  tenants/quota_reports.cc tenants/quotas.cc tenants/tenant_directory.cc)
set(service
  api/gate.cc service/administration.cc service/frontend.cc service/monitor.cc
  service/score_call.cc)
set(grpc api/grpc/read_message.cc fleet/worker_client.cc)
reprise_library(reprise_scheduler
  SOURCES ${fleet} ${request} ${checks} ${accounts} ${tenants} ${service} ${grpc}
  DEPS reprise_scheduler_options reprise_routing reprise_chat reprise_families reprise_channel
       absl::cord CURL::libcurl PkgConfig::prometheus)
# The headers of protobuf and gRPC take longer to compile than the files that include them.
set_target_properties(reprise_scheduler PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(group fleet request checks accounts tenants service grpc)
  set_source_files_properties(${${group}} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_subdirectory(api/anthropic)
add_subdirectory(api/grpc)
add_subdirectory(api/http)
add_subdirectory(api/openai)
add_subdirectory(api/responses)
add_subdirectory(api/shared)

reprise_program(reprise-scheduler
  SOURCES app/core.cc app/main.cc app/server.cc
  DEPS reprise_anthropic reprise_grpc_server reprise_openai reprise_responses)
set_target_properties(reprise-scheduler PROPERTIES UNITY_BUILD ON)
