#include "scheduler/api/openai/dialect.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/sha256.h"
#include "scheduler/api/openai/completion_call.h"
#include "scheduler/api/openai/errors.h"
#include "scheduler/api/openai/models.h"

namespace reprise::openai {
namespace {

// A hint of any length is only ever compared, and is held for as long as its request waits.
void Condense(std::string& routing_hint) {
  if (!routing_hint.empty()) ToHex(Sha256().Add(routing_hint).Finish()).swap(routing_hint);
}

StatusOr<http::Dialect::Answerer> ReadCompletion(Frontend* frontend, const RequestLimits& limits,
                                                 Endpoint endpoint, std::string_view body) {
  ASSIGN_OR_RETURN(CompletionRequest request, ReadCompletionRequest(endpoint, body, limits));
  Condense(request.routing_hint);
  return http::Dialect::Answerer(
      [frontend, request = std::move(request)](const std::shared_ptr<http::Connection>& connection,
                                               const Caller& caller) mutable {
        StartCompletion(*frontend, connection, caller, std::move(request));
      });
}

}  // namespace

http::Dialect MakeDialect(Frontend& frontend, const RequestLimits& limits) {
  const auto models = [&frontend,
                       started = absl::ToUnixSeconds(absl::Now())](std::string_view name) {
    return DescribeModels(frontend.ListModels(), name, started);
  };
  const auto reader = [&](Endpoint endpoint) {
    return std::bind_front(ReadCompletion, &frontend, limits, endpoint);
  };
  return {.resources = {{"/v1/models", models}, {"/v1/models/", models}},
          .actions = {{"/v1/chat/completions", reader(Endpoint::kChat)},
                      {"/v1/completions", reader(Endpoint::kCompletions)}},
          .refusal = ErrorResponse};
}

}  // namespace reprise::openai
