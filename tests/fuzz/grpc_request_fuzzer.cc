// The input is a GenerateRequest as it is sent, or if it starts with a brace, in Protobuf's JSON
// form. ReadMessage accepts what Protobuf does, unknown fields aside.
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/util/json_util.h>

#include <string>

#include "scheduler/api/grpc/read_message.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/request_path.h"

namespace reprise {

void Fuzz(std::string_view input) {
  const google::protobuf::LogSilencer quiet;
  std::string bytes(input);
  v1::GenerateRequest parsed;
  if (input.starts_with('{')) {
    if (!google::protobuf::util::JsonStringToMessage(bytes, &parsed).ok()) return;
    bytes = parsed.SerializeAsString();
  }
  v1::GenerateRequest request;
  const bool is_refused = IsRefusal(ReadMessage(bytes, request));
  if (!parsed.ParseFromString(bytes)) return REPRISE_CHECK(is_refused);
  if (!is_refused) return CheckRequestPath(request);
  parsed.DiscardUnknownFields();
  REPRISE_CHECK(ReadMessage(parsed.SerializeAsString(), request).ok());
}

}  // namespace reprise
