// The input is the body of a request, to each of the OpenAI endpoints.
#include "scheduler/http/completion_request.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/request_path.h"

namespace reprise {

void Fuzz(std::string_view input) {
  for (const http::Endpoint endpoint : {http::Endpoint::kChat, http::Endpoint::kCompletions}) {
    const auto request = http::ReadCompletionRequest(endpoint, input, {});
    if (IsRefusal(request.status())) continue;
    REPRISE_CHECK(request->shape.choices >= 1);
    REPRISE_CHECK(request->generate.has_chat() == (endpoint == http::Endpoint::kChat));
    CheckRequestPath(request->generate);
  }
}

}  // namespace reprise
