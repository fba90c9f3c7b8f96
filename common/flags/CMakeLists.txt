reprise_library(reprise_flags
  SOURCES flag_set.cc ready_report.cc vllm_flags.cc
  DEPS reprise_base absl::flags_marshalling)
set_source_files_properties(flag_set.cc PROPERTIES
  COMPILE_DEFINITIONS REPRISE_VERSION="${PROJECT_VERSION}")
