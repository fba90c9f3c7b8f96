#include "scheduler/api/responses/dialect.h"

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/time/clock.h"
#include "scheduler/api/openai/errors.h"
#include "scheduler/api/responses/response_request.h"
#include "scheduler/api/responses/response_writer.h"
#include "scheduler/api/shared/generate_call.h"

namespace reprise::responses {
namespace {

StatusOr<http::Dialect::Answerer> Responding(Frontend* frontend, const RequestLimits& limits,
                                             std::string_view body) {
  ASSIGN_OR_RETURN(ResponseRequest request, ReadResponseRequest(body, limits));
  auto writer = std::make_shared<ResponseWriter>(request.stream, std::move(request.shape),
                                                 absl::ToUnixSeconds(absl::Now()));
  return api::Generating(*frontend, std::move(request), std::move(writer));
}

}  // namespace

http::Dialect MakeDialect(Frontend& frontend, const RequestLimits& limits) {
  return {.actions = {{"/v1/responses", std::bind_front(Responding, &frontend, limits)}},
          .refusal = openai::ErrorResponse};
}

}  // namespace reprise::responses
