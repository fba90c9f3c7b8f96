reprise_library(reprise_dialect_parts
  SOURCES block_writer.cc chat_options.cc generate_call.cc members.cc reply_writer.cc request.cc
          tokenizer_calls.cc
  DEPS reprise_http)
# They share the slow headers of protobuf and JSON.
set_target_properties(reprise_dialect_parts PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
