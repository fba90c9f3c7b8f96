reprise_library(reprise_scheduler_options
  SOURCES options.cc routing/routing_policy.cc
  DEPS reprise_flags reprise_endpoint)
