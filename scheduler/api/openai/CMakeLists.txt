reprise_library(reprise_openai
  SOURCES choice_writer.cc completion_request.cc completion_writer.cc dialect.cc errors.cc
          logprobs_writer.cc models.cc platform_options.cc tokenize.cc
  DEPS reprise_dialect_parts)
# They share the slow headers of protobuf and JSON.
set_target_properties(reprise_openai PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
