#include "scheduler/api/openai/dialect.h"

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/time/clock.h"
#include "scheduler/api/openai/completion_writer.h"
#include "scheduler/api/openai/errors.h"
#include "scheduler/api/openai/models.h"
#include "scheduler/api/openai/tokenize.h"
#include "scheduler/api/shared/generate_call.h"

namespace reprise::openai {
namespace {

StatusOr<http::Dialect::Answerer> Completing(Frontend* frontend, const RequestLimits& limits,
                                             Endpoint endpoint, std::string_view body) {
  ASSIGN_OR_RETURN(CompletionRequest request, ReadCompletionRequest(endpoint, body, limits));
  auto writer = std::make_shared<CompletionWriter>(request.shape, absl::ToUnixSeconds(absl::Now()));
  return api::Generating(*frontend, std::move(request), std::move(writer));
}

}  // namespace

http::Dialect MakeDialect(Frontend& frontend, const RequestLimits& limits) {
  const auto models = [&frontend, started = absl::ToUnixSeconds(absl::Now())](
                          const Caller& caller, std::string_view name) {
    return DescribeModels(frontend.ListModels(caller), name, started);
  };
  const auto reader = [&](Endpoint endpoint) {
    return std::bind_front(Completing, &frontend, limits, endpoint);
  };
  return {.resources = {{"/v1/models", models}, {"/v1/models/", models}},
          .actions = {{"/v1/chat/completions", reader(Endpoint::kChat)},
                      {"/v1/completions", reader(Endpoint::kCompletions)},
                      {"/tokenize", std::bind_front(ReadTokenize, &frontend, limits)},
                      {"/detokenize", std::bind_front(ReadDetokenize, &frontend, limits)}},
          .refusal = ErrorResponse};
}

}  // namespace reprise::openai
