#include "scheduler/http/errors.h"

#include <algorithm>
#include <optional>
#include <string>

#include "scheduler/http/json_text.h"
#include "scheduler/tenants/retry_delay.h"

namespace reprise::http {
namespace {

struct StatusKind {
  int status;
  std::string_view error_type;
};

constexpr StatusKind kStatusKinds[] = {
    {400, "invalid_request_error"}, {401, "authentication_error"},  {403, "permission_error"},
    {404, "invalid_request_error"}, {405, "invalid_request_error"}, {412, "invalid_request_error"},
    {413, "invalid_request_error"}, {415, "invalid_request_error"}, {429, "rate_limit_error"},
    {500, "server_error"},          {503, "server_error"},          {504, "server_error"},
};

const StatusKind& KindOf(int status) {
  const auto* kind = std::ranges::find(kStatusKinds, status, &StatusKind::status);
  REPRISE_CHECK(kind != std::end(kStatusKinds));
  return *kind;
}

std::pair<int, std::string_view> StatusAndCodeOf(const Status& error) {
  using Code = absl::StatusCode;
  switch (error.code()) {
    case Code::kInvalidArgument:
    case Code::kOutOfRange:
    case Code::kUnimplemented:
      // Clients trim a conversation when they see this code.
      if (MessageOf(error).find("no room in a context") != std::string_view::npos) {
        return {400, "context_length_exceeded"};
      }
      return {400, "invalid_value"};
    case Code::kUnauthenticated:
      return {401, "invalid_api_key"};
    case Code::kPermissionDenied:
      return {403, "permission_denied"};
    case Code::kNotFound:
      return {404, "model_not_found"};
    case Code::kFailedPrecondition:
      return {412, "fingerprint_unavailable"};
    case Code::kResourceExhausted:
      if (RetryDelayOf(error)) return {429, "rate_limit_exceeded"};
      return {413, "request_too_large"};
    case Code::kUnavailable:
    case Code::kCancelled:
      return {503, "unavailable"};
    case Code::kDeadlineExceeded:
      return {504, "timeout"};
    default:
      return {500, "internal_error"};
  }
}

// A message about a bad field starts with its path: "messages[2].role is ...".
std::string ParameterOf(std::string_view message) {
  const size_t end = message.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.[]");
  if (end == 0 || end == std::string_view::npos) return "null";
  const std::string_view rest = message.substr(end);
  const bool is_subject = rest.starts_with(" is ") || rest.starts_with(" has ") || rest[0] == ':';
  return is_subject ? Quote(message.substr(0, end)) : "null";
}

}  // namespace

Response ErrorResponse(const Status& error) {
  const auto [status, code] = StatusAndCodeOf(error);
  Response response = ErrorResponse(status, code, MessageOf(error));
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (const std::optional<absl::Duration> delay = RetryDelayOf(error)) {
    // OpenAI's clients prefer the second, which is finer than the standard header.
    response.headers.emplace_back(
        "Retry-After", std::to_string(absl::ToInt64Seconds(absl::Ceil(*delay, absl::Seconds(1)))));
    response.headers.emplace_back("Retry-After-Ms",
                                  std::to_string(absl::ToInt64Milliseconds(*delay)));
  }
  return response;
}

Response ErrorResponse(int status, std::string_view code, std::string_view message) {
  JsonObject error;
  error.AddString("message", message)
      .AddString("type", KindOf(status).error_type)
      .Add("param", status == 400 ? ParameterOf(message) : "null")
      .AddString("code", code);
  return {.status = status, .body = JsonObject().Add("error", error).text()};
}

}  // namespace reprise::http
