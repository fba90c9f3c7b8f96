# A project of its own, which needs only gRPC and Reprise's .proto files:
#
#   cmake -S examples/cpp -B build-example && cmake --build build-example
cmake_minimum_required(VERSION 3.25)
project(reprise_example C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(Protobuf MODULE REQUIRED)
find_package(gRPC CONFIG REQUIRED)
# In the checkout, or where the package installs them.
find_path(REPRISE_PROTOS reprise/v1/inference.proto HINTS ${PROJECT_SOURCE_DIR}/../../proto REQUIRED)

set(proto ${REPRISE_PROTOS}/reprise/v1/inference.proto)
set(generated reprise/v1/inference.pb.cc reprise/v1/inference.grpc.pb.cc)
add_custom_command(
  OUTPUT ${generated}
  COMMAND protobuf::protoc -I ${REPRISE_PROTOS} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${proto}
  DEPENDS ${proto})

add_executable(chat chat.cc ${generated})
target_include_directories(chat PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(chat PRIVATE gRPC::grpc++ protobuf::libprotobuf)
