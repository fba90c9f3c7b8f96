set(boost network.cc request_parser.cc)
reprise_library(reprise_http
  SOURCES ${boost} choice_writer.cc completion_call.cc completion_request.cc completion_writer.cc
          connection.cc errors.cc http_server.cc json_text.cc logprobs_writer.cc routes.cc
          supported_options.cc upload_budget.cc
  DEPS reprise_scheduler Boost::headers OpenSSL::SSL)
# All but the files that use Boost share the slow headers of protobuf and JSON.
set_target_properties(reprise_http PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(${boost} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
