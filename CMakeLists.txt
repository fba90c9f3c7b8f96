cmake_minimum_required(VERSION 3.25)
project(reprise VERSION 0.1.0 LANGUAGES C CXX)

set(REPRISE_CUDA AUTO CACHE STRING "Build the CUDA backend: ON, OFF, or AUTO where a toolkit is found")
set(REPRISE_CUDA_ARCHITECTURES native CACHE STRING "GPUs to compile for: native, all, or a list such as 89;90")
option(REPRISE_TESTS "Build the tests and benchmarks" ON)
option(REPRISE_WERROR "Treat warnings as errors" OFF)
set(REPRISE_SANITIZER "" CACHE STRING "Instrument everything, tests included: address or thread")

include(cmake/Toolchain.cmake)
include(cmake/Sanitizers.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Notices.cmake)
include(cmake/Targets.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(kernels)
add_subdirectory(worker)
add_subdirectory(scheduler)
add_subdirectory(cli)

include(cmake/Packaging.cmake)

if(REPRISE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
