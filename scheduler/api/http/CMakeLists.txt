reprise_library(reprise_http
  SOURCES json_text.cc origins.cc refusal.cc routes.cc
  DEPS reprise_net reprise_scheduler)
set_target_properties(reprise_http PROPERTIES UNITY_BUILD ON)
