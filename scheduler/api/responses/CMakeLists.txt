reprise_library(reprise_responses
  SOURCES dialect.cc input_items.cc response_request.cc response_writer.cc
  DEPS reprise_openai)
# They share the slow headers of protobuf and JSON.
set_target_properties(reprise_responses PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
