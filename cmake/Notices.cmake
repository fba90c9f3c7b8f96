# Installs the copyright notices of the libraries that are compiled or linked into the programs.

include(GNUInstallDirs)

# Installs the first of the files that exists, as notices/NAME/copyright in the manual's folder.
# Under any other name, dpkg would leave it out of Debian's slim images and Ubuntu's.
function(reprise_notice name)
  foreach(file IN LISTS ARGN)
    if(EXISTS ${file})
      file(REAL_PATH ${file} file)
      install(FILES ${file} DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices/${name} RENAME copyright)
      return()
    endif()
  endforeach()
  if(EXISTS /etc/debian_version)  # Elsewhere no package is made.
    message(WARNING "No notice of ${name} was found. Add it to any package that you pass on.")
  endif()
endfunction()

foreach(package grpc-proto libabsl-dev libcurl4-openssl-dev libedit-dev libfmt-dev libgrpc++-dev
        libnghttp2-dev libonig-dev libprotobuf-dev libspdlog-dev libssl-dev libutf8proc-dev
        libxxhash-dev nlohmann-json3-dev prometheus-cpp-dev
        libboost${Boost_VERSION_MAJOR}.${Boost_VERSION_MINOR}-dev)
  string(REGEX REPLACE "-dev$" "" name ${package})
  reprise_notice(${name} /usr/share/doc/${package}/copyright)
endforeach()

if(REPRISE_HAS_CUDA)
  set(cuda ${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR})
  set(toolkit ${CUDAToolkit_BIN_DIR}/..)
  file(GLOB in_wheel ${toolkit}/*/nvidia_cuda_runtime-*/licenses/License.txt)
  reprise_notice(cuda-runtime /usr/share/doc/cuda-cudart-${cuda}/copyright ${toolkit}/EULA.txt
                 ${in_wheel})
endif()
