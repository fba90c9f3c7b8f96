# Linked into every program. As objects, because nothing refers to them by name.
add_library(reprise_sanitizer_support OBJECT settings.cc)
_reprise_configure(reprise_sanitizer_support)
if(REPRISE_SANITIZER STREQUAL "thread")
  target_sources(reprise_sanitizer_support PRIVATE visible_calls.cc visible_locks.cc)
  # Each function in those finds the one that it replaces by its own exported name.
  target_compile_options(reprise_sanitizer_support PRIVATE -fno-inline)
  target_link_libraries(reprise_sanitizer_support
    PUBLIC absl::status absl::synchronization ${CMAKE_DL_LIBS})
  target_link_options(reprise_sanitizer_support INTERFACE -rdynamic)
endif()

reprise_test(planted_faults_test SOURCES planted_faults_test.cc)
