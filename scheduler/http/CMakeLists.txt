reprise_library(reprise_http
  SOURCES choice_writer.cc completion_call.cc completion_request.cc completion_writer.cc errors.cc
          json_text.cc logprobs_writer.cc origins.cc routes.cc supported_options.cc
  DEPS reprise_net reprise_scheduler)
# They share the slow headers of protobuf and JSON.
set_target_properties(reprise_http PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
