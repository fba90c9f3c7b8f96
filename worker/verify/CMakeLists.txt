reprise_library(reprise_verify
  SOURCES attention_check.cc attention_rig.cc fingerprint.cc probe_constraint.cc
          probe_drafters.cc
          self_check.cc trial.cc verifier.cc
  DEPS reprise_host_kernels reprise_engine)
set_target_properties(reprise_verify PROPERTIES UNITY_BUILD ON)
