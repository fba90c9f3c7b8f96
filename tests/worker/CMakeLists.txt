add_subdirectory(constraint)
add_subdirectory(model)
add_subdirectory(ranks)

reprise_test(engine_test
  SOURCES engine/batching_test.cc engine/cache_test.cc engine/chaos_test.cc engine/constraints_test.cc
          engine/drafts_test.cc engine/scoring_test.cc engine/states_test.cc engine/windows_test.cc
          engine/fairness_test.cc engine/fake_runner.cc cache/pool/kv_test.cc
          cache/tiers/disk_test.cc cache/tiers/record_store_test.cc cache/tiers/tiers_test.cc
          purge_log_test.cc
  DEPS reprise_verify)
set_target_properties(engine_test PROPERTIES UNITY_BUILD ON)

reprise_test(worker_test
  SOURCES startup_test.cc verify/adapter_paging_test.cc
          verify/exactness_test.cc verify/mtp_test.cc verify/split_fault.cc
          verify/trained_drafter_test.cc
  DEPS reprise_tiny_model reprise_worker)
set_target_properties(worker_test PROPERTIES UNITY_BUILD ON)
