reprise_library(reprise_verify
  SOURCES attention_check.cc self_check.cc trial.cc verifier.cc
  DEPS reprise_engine)
