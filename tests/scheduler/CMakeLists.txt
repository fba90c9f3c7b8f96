reprise_test(scheduler_test
  SOURCES dispatch_test.cc fleet_test.cc routing_test.cc stream_test.cc tenants_test.cc
  DEPS reprise_rpc reprise_scheduler reprise_simulator)
set_target_properties(scheduler_test PROPERTIES UNITY_BUILD ON)
