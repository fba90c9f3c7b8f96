// The input is the body of a request, to each of the OpenAI endpoints.
#include "scheduler/api/openai/completion_request.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/request_path.h"

namespace reprise {

void Fuzz(std::string_view input) {
  for (const openai::Endpoint endpoint :
       {openai::Endpoint::kChat, openai::Endpoint::kCompletions}) {
    const auto request = openai::ReadCompletionRequest(endpoint, input, {});
    if (IsRefusal(request.status())) continue;
    REPRISE_CHECK(request->shape.choices >= 1);
    REPRISE_CHECK(request->generate.has_chat() == (endpoint == openai::Endpoint::kChat));
    CheckRequestPath(request->generate);
  }
}

}  // namespace reprise
