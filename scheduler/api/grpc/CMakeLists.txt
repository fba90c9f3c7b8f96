# The messages of gRPC's own health and reflection services. The library that has gRPC's reflection
# registers the same names, so no program may link both.
set(protos grpc/health/v1/health.proto grpc/reflection/v1alpha/reflection.proto)
list(TRANSFORM protos REPLACE "(.+)\\.proto" "${CMAKE_CURRENT_BINARY_DIR}/\\1.pb.cc"
     OUTPUT_VARIABLE messages)
list(TRANSFORM messages REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${messages} ${headers}
  COMMAND protobuf::protoc -I ${REPRISE_GRPC_PROTOS} --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${protos}
  WORKING_DIRECTORY ${REPRISE_GRPC_PROTOS}
  COMMENT "Generating the messages of health and reflection")
add_library(reprise_standard_protos STATIC ${messages})
target_include_directories(reprise_standard_protos SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(reprise_standard_protos PUBLIC protobuf::libprotobuf)
target_compile_options(reprise_standard_protos PRIVATE -Og)

reprise_library(reprise_grpc_server
  SOURCES call.cc grpc_server.cc health.cc reflection.cc services.cc session.cc wire.cc
  DEPS reprise_net reprise_scheduler reprise_standard_protos PkgConfig::nghttp2)
set_target_properties(reprise_grpc_server PROPERTIES UNITY_BUILD ON)
