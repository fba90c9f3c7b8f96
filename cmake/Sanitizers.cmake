# Flags for REPRISE_SANITIZER. `address` is AddressSanitizer with UndefinedBehaviorSanitizer and
# libFuzzer's coverage, so that one build serves tests and fuzzers. `thread` is ThreadSanitizer.
#
# gRPC, Protobuf and Abseil come from the distribution, built by GCC without sanitizers, and these
# flags keep their ABI. That is also why NDEBUG stays defined.

if(NOT REPRISE_SANITIZER)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 18
   OR REPRISE_HAS_CUDA)
  message(FATAL_ERROR "REPRISE_SANITIZER needs Clang 18 or later, and -DREPRISE_CUDA=OFF")
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -D_GLIBCXX_ASSERTIONS")
add_compile_options(-gline-tables-only -fno-omit-frame-pointer)
# Later versions of Clang mangle some of Abseil's templates differently from GCC.
add_compile_options(-fclang-abi-compat=17)
# Clang raises this inside GCC 12's std::stable_sort.
add_compile_options(-Wno-deprecated-declarations)

if(REPRISE_SANITIZER STREQUAL "address")
  # Coverage of libraries' headers would slow the fuzzers and lead them away from our code.
  file(CONFIGURE OUTPUT uncovered.txt CONTENT "src:/usr/*\n")
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
                      -fsanitize-coverage-ignorelist=${PROJECT_BINARY_DIR}/uncovered.txt)
  add_link_options(-fsanitize=address,undefined)
elseif(REPRISE_SANITIZER STREQUAL "thread")
  # With this macro, Protobuf's map fields gain members that the library's do not have.
  add_compile_options(-fsanitize=thread -U__SANITIZE_THREAD__)
  add_link_options(-fsanitize=thread)
else()
  message(FATAL_ERROR "REPRISE_SANITIZER is '${REPRISE_SANITIZER}', and must be address or thread")
endif()
