// The input is the body of a request for a reply, in each dialect.
#include <nlohmann/json.hpp>

#include "common/base/json_digits.h"
#include "scheduler/api/anthropic/message_request.h"
#include "scheduler/api/openai/completion_request.h"
#include "scheduler/api/responses/response_request.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/request_path.h"

namespace reprise {

void Fuzz(std::string_view input) {
  for (const openai::Endpoint endpoint :
       {openai::Endpoint::kChat, openai::Endpoint::kCompletions}) {
    const auto request = openai::ReadCompletionRequest(endpoint, input, {});
    if (IsRefusal(request.status())) continue;
    REPRISE_CHECK(request->choices >= 1);
    REPRISE_CHECK(request->generate.has_chat() == (endpoint == openai::Endpoint::kChat));
    CheckRequestPath(request->generate);
    for (v1::GenerateRequest one : request->prompts) {
      one.MergeFrom(request->generate);
      CheckRequestPath(one);
    }
  }
  if (const auto request = responses::ReadResponseRequest(input, {});
      !IsRefusal(request.status())) {
    REPRISE_CHECK(ParseJsonKeepingDigits(request->shape.echo.text(), KeepDigits::kAlways).ok());
    CheckRequestPath(request->generate);
  }
  if (const auto request = anthropic::ReadMessageRequest(input, {}); !IsRefusal(request.status())) {
    CheckRequestPath(request->generate);
  }
}

}  // namespace reprise
