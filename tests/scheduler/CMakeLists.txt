reprise_test(scheduler_test
  SOURCES fleet/capabilities_test.cc fleet/fleet_test.cc receipts/receipt_log_test.cc
          request/answer_hint_test.cc request/fault_ledger_test.cc request/stream_test.cc
          routing/routing_test.cc routing/slot_queue_test.cc tenants/private_adapter_file_test.cc
          tenants/quota_reports_test.cc tenants/tenants_test.cc
  DEPS reprise_rpc reprise_scheduler reprise_simulator)
set_target_properties(scheduler_test PROPERTIES UNITY_BUILD ON)

reprise_test(json_text_test SOURCES api/http/json_text_test.cc DEPS reprise_http)
