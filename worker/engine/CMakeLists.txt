reprise_library(reprise_engine
  SOURCES adapter_pager.cc
          admission.cc batcher.cc engine.cc engine_thread.cc kv_trace.cc occupancy.cc request.cc
          residence.cc row_budget.cc sequence.cc step.cc
  DEPS reprise_constraint reprise_draft reprise_tiers)
set_target_properties(reprise_engine PROPERTIES UNITY_BUILD ON)

reprise_library(reprise_sizing
  SOURCES sizing.cc
  DEPS reprise_draft reprise_hub reprise_model reprise_worker_options)
