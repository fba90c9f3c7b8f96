reprise_library(reprise_anthropic
  SOURCES content_blocks.cc dialect.cc errors.cc message_request.cc message_writer.cc
  DEPS reprise_dialect_parts)
# They share the slow headers of protobuf and JSON.
set_target_properties(reprise_anthropic PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
