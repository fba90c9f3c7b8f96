reprise_library(reprise_plan
  SOURCES memory_plan.cc plan_command.cc tally_backend.cc
  DEPS reprise_hub reprise_sizing)
