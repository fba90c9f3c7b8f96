# The kinds of target in the tree. Each takes SOURCES and DEPS; includes are relative to the root.

function(_reprise_configure target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;DEPS")
  target_sources(${target} PRIVATE ${ARG_SOURCES})
  target_link_libraries(${target} PUBLIC ${ARG_DEPS})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${REPRISE_CXX_FLAGS}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:${REPRISE_CUDA_FLAGS}>")
endfunction()

function(reprise_library name)
  add_library(${name} STATIC)
  _reprise_configure(${name} ${ARGN})
endfunction()

# A program for users, in bin/.
function(reprise_program name)
  add_executable(${name})
  _reprise_configure(${name} ${ARGN})
  if(REPRISE_SANITIZER)
    target_link_libraries(${name} PRIVATE reprise_sanitizer_support)
  endif()
endfunction()

# A program that tests or benchmarks run, in test-bin/.
function(reprise_test_program name)
  reprise_program(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
endfunction()

# A GoogleTest suite. Its own sources are not optimised, which halves their compile time.
function(reprise_test name)
  reprise_test_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE reprise_test_support GTest::gmock_main)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
