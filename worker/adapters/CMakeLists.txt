reprise_library(reprise_adapters
  SOURCES adapter_layout.cc
  DEPS reprise_model)
