#include "scheduler/api/anthropic/errors.h"

#include <string_view>

#include "scheduler/api/http/json_text.h"
#include "scheduler/api/http/refusal.h"

namespace reprise::anthropic {
namespace {

std::string_view TypeOf(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    case 504:
      return "timeout_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

}  // namespace

http::Response ErrorResponse(const Status& error) {
  http::Response response = http::RefusalHead(error);
  http::JsonObject details;
  details.AddString("type", TypeOf(response.status)).AddString("message", MessageOf(error));
  response.body = http::JsonObject().AddString("type", "error").Add("error", details).text();
  return response;
}

}  // namespace reprise::anthropic
