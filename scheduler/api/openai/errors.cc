#include "scheduler/api/openai/errors.h"

#include <algorithm>
#include <optional>
#include <string>

#include "common/base/fault.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/http/refusal.h"
#include "scheduler/tenants/retry_delay.h"

namespace reprise::openai {
namespace {

struct ErrorKind {
  int status;
  std::optional<Reason> reason;  // Unset for any.
  std::string_view type;
  std::string_view code;
};

// The first that fits is taken.
constexpr ErrorKind kErrorKinds[] = {
    // Clients trim a conversation when they see this code.
    {400, Reason::kContextFull, "invalid_request_error", "context_length_exceeded"},
    {400, {}, "invalid_request_error", "invalid_value"},
    {401, {}, "authentication_error", "invalid_api_key"},
    {403, {}, "permission_error", "permission_denied"},
    {404, Reason::kUnknownPath, "invalid_request_error", "unknown_url"},
    {404, {}, "invalid_request_error", "model_not_found"},
    {405, {}, "invalid_request_error", "method_not_allowed"},
    {412, {}, "invalid_request_error", "fingerprint_unavailable"},
    {413, {}, "invalid_request_error", "request_too_large"},
    {415, {}, "invalid_request_error", "unsupported_encoding"},
    {429, {}, "rate_limit_error", "rate_limit_exceeded"},
    {500, {}, "server_error", "internal_error"},
    {503, {}, "server_error", "unavailable"},
    {504, {}, "server_error", "timeout"},
};

const ErrorKind& KindOf(int status, std::optional<Reason> reason) {
  const auto* kind = std::ranges::find_if(kErrorKinds, [&](const ErrorKind& candidate) {
    return candidate.status == status && (!candidate.reason || candidate.reason == reason);
  });
  REPRISE_CHECK(kind != std::end(kErrorKinds));
  return *kind;
}

}  // namespace

http::Response ErrorResponse(const Status& error) {
  http::Response response = http::RefusalHead(error);
  if (const std::optional<absl::Duration> delay = RetryDelayOf(error)) {
    // OpenAI's clients prefer this, which is finer than the standard header.
    response.headers.emplace_back("Retry-After-Ms",
                                  std::to_string(absl::ToInt64Milliseconds(*delay)));
  }
  const ErrorKind& kind = KindOf(response.status, ReasonOf(error));
  const std::optional<std::string> field = FieldOf(error);
  http::JsonObject details;
  details.AddString("message", MessageOf(error))
      .AddString("type", kind.type)
      .Add("param", field ? http::Quote(*field) : "null")
      .AddString("code", kind.code);
  response.body = http::JsonObject().Add("error", details).text();
  return response;
}

}  // namespace reprise::openai
