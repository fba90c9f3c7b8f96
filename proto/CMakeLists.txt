# reprise_proto: the messages, as "reprise/v1/NAME.pb.h". It does not link gRPC.
# reprise_grpc: the services' stubs, as "reprise/v1/NAME.grpc.pb.h".

set(names admin inference worker)
set(out ${CMAKE_CURRENT_BINARY_DIR})
list(TRANSFORM names REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/reprise/v1/\\0.proto"
     OUTPUT_VARIABLE protos)
list(TRANSFORM names REPLACE ".+" "${out}/reprise/v1/\\0.pb.cc" OUTPUT_VARIABLE messages)
list(TRANSFORM names REPLACE ".+" "${out}/reprise/v1/\\0.grpc.pb.cc" OUTPUT_VARIABLE services)
list(TRANSFORM messages REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE message_headers)
list(TRANSFORM services REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE service_headers)

# The building machine's own, also where the programs are for another.
find_program(REPRISE_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

add_custom_command(
  OUTPUT ${messages} ${message_headers}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${out} ${protos}
  DEPENDS ${protos}
  COMMENT "Generating the messages")
add_custom_command(
  OUTPUT ${services} ${service_headers}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --grpc_out=${out}
          --plugin=protoc-gen-grpc=${REPRISE_GRPC_PLUGIN} ${protos}
  DEPENDS ${protos}
  COMMENT "Generating the services")

add_library(reprise_proto STATIC ${messages})
target_include_directories(reprise_proto SYSTEM PUBLIC ${out})
target_link_libraries(reprise_proto PUBLIC protobuf::libprotobuf)

# Stubs only forward to the gRPC library. One lightly optimised unit builds several times faster.
add_library(reprise_grpc STATIC ${services})
target_link_libraries(reprise_grpc PUBLIC reprise_proto gRPC::grpc++)
target_compile_options(reprise_grpc PRIVATE -Og)
set_target_properties(reprise_grpc PROPERTIES UNITY_BUILD ON)
