# Languages, compiler flags, and the optional tools that make a build faster.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Contraction would let the compiler fuse a multiply and an add in one inlined copy of a formula
# and not in another. Every FMA in Reprise is written out.
set(REPRISE_CXX_FLAGS -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers)
# CMake before 3.25.2 does not know that nvcc has C++20.
set(REPRISE_CUDA_FLAGS -std=c++20 --fmad=false --expt-relaxed-constexpr -Xcompiler=-ffp-contract=off,-Wall)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these inside its own std::string, std::optional and intrinsics headers.
  list(APPEND REPRISE_CXX_FLAGS -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(REPRISE_WERROR)
  list(APPEND REPRISE_CXX_FLAGS -Werror)
  list(APPEND REPRISE_CUDA_FLAGS --Werror=all-warnings)
endif()

set(REPRISE_LEAST_CUDA 12.5)
set(REPRISE_HAS_CUDA ${REPRISE_CUDA})
if(REPRISE_CUDA STREQUAL "AUTO")
  # Looks again at each configuration, and beyond PATH, so a toolkit installed later is found.
  find_package(CUDAToolkit ${REPRISE_LEAST_CUDA} QUIET)
  set(REPRISE_HAS_CUDA ${CUDAToolkit_FOUND})
  if(REPRISE_HAS_CUDA AND NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "" FORCE)
  elseif(NOT REPRISE_HAS_CUDA AND EXISTS /dev/nvidiactl)
    message(WARNING "This machine has a GPU, but no CUDA toolkit ${REPRISE_LEAST_CUDA} or later was "
                    "found. Building for the CPU alone.")
  endif()
endif()
if(REPRISE_HAS_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES OFF)  # Each file gets its own, from CudaArchitectures.cmake.
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD_DEFAULT "")
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
  include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)
endif()
message(STATUS "Reprise CUDA backend: ${REPRISE_HAS_CUDA}")

find_program(REPRISE_CCACHE ccache)
if(REPRISE_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${REPRISE_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${REPRISE_CCACHE})
endif()
find_program(REPRISE_MOLD mold)
if(REPRISE_MOLD AND NOT CMAKE_CROSSCOMPILING)
  add_link_options($<HOST_LINK:-fuse-ld=mold>)
endif()
add_link_options($<HOST_LINK:LINKER:--as-needed>)
