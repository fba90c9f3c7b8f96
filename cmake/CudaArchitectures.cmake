# Turns REPRISE_CUDA_ARCHITECTURES into nvcc's options: REPRISE_CUDA_ANY_GPU for most kernels, and
# REPRISE_CUDA_HOPPER for those that only Hopper runs.

block(PROPAGATE REPRISE_CUDA_ANY_GPU REPRISE_CUDA_HOPPER)
  set(wanted ${REPRISE_CUDA_ARCHITECTURES})
  if(wanted STREQUAL "all")
    set(wanted 80 89 90 100 120 121)
  elseif(wanted STREQUAL "native")
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE listed RESULT_VARIABLE failed ERROR_QUIET)
    string(REPLACE "." "" listed "${listed}")
    string(REGEX MATCHALL "[0-9]+" wanted "${listed}")
    list(FILTER wanted EXCLUDE REGEX "^[1-7].$")  # Too old for bf16.
    list(REMOVE_DUPLICATES wanted)
    if(failed OR NOT wanted)
      set(wanted 80 90)
    endif()
  endif()

  set(REPRISE_CUDA_HOPPER -gencode=arch=compute_90a,code=sm_90a)
  # Any other GPU compiles this PTX when it loads it.
  set(REPRISE_CUDA_ANY_GPU -gencode=arch=compute_80,code=compute_80)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  foreach(architecture IN LISTS wanted)
    if(NOT architecture MATCHES "^([89][0-9]|[1-9][0-9][0-9])$")
      message(FATAL_ERROR "REPRISE_CUDA_ARCHITECTURES has ${architecture}. It takes native, all, or "
                          "numbers from 80 up, such as 89;90.")
    elseif(architecture EQUAL 90)
      list(APPEND REPRISE_CUDA_ANY_GPU ${REPRISE_CUDA_HOPPER})
    elseif(known MATCHES "sm_${architecture}\n")
      list(APPEND REPRISE_CUDA_ANY_GPU -gencode=arch=compute_${architecture},code=sm_${architecture})
    elseif(REPRISE_WERROR)
      message(FATAL_ERROR "CUDA ${CMAKE_CUDA_COMPILER_VERSION} cannot compile for sm_${architecture}.")
    else()
      message(WARNING "CUDA ${CMAKE_CUDA_COMPILER_VERSION} cannot compile for sm_${architecture}. Such "
                      "a GPU will run code for sm_80, which is slower.")
    endif()
  endforeach()
  message(STATUS "Reprise CUDA architectures: ${wanted}")
endblock()
