# Every library comes from the distribution. `./run build` installs the packages.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(Protobuf MODULE REQUIRED)
find_package(gRPC CONFIG REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(oniguruma REQUIRED IMPORTED_TARGET oniguruma)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
find_path(REPRISE_GRPC_PROTOS grpc/health/v1/health.proto
          PATHS /usr/share /usr/local/share PATH_SUFFIXES grpc-proto REQUIRED)

if(REPRISE_HAS_CUDA)
  find_package(CUDAToolkit ${REPRISE_LEAST_CUDA} REQUIRED)
  # NCCL is loaded at run time, by code that is compiled only where the compiler finds its header.
  include(CheckIncludeFileCXX)
  set(CMAKE_REQUIRED_INCLUDES ${CUDAToolkit_INCLUDE_DIRS})
  check_include_file_cxx(nccl.h REPRISE_HAS_NCCL)
  unset(CMAKE_REQUIRED_INCLUDES)
  if(NOT REPRISE_HAS_NCCL)
    unset(REPRISE_HAS_NCCL CACHE)  # Look again at the next configuration.
    message(WARNING "nccl.h was not found, so a worker of this build can use only one GPU. For "
                    "several, install libnccl-dev, delete the build folder and build again.")
  endif()
endif()

if(REPRISE_TESTS)
  find_package(GTest REQUIRED)
  find_package(benchmark REQUIRED)
endif()
