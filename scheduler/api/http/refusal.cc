#include "scheduler/api/http/refusal.h"

#include <optional>
#include <string>

#include "common/base/fault.h"
#include "scheduler/tenants/retry_delay.h"

namespace reprise::http {
namespace {

int HttpStatusOf(const Status& error) {
  const std::optional<Reason> reason = ReasonOf(error);
  if (reason == Reason::kWrongMethod) return 405;
  if (reason == Reason::kUnsupportedEncoding) return 415;
  using Code = absl::StatusCode;
  switch (error.code()) {
    case Code::kInvalidArgument:
    case Code::kOutOfRange:
    case Code::kUnimplemented:
      return 400;
    case Code::kUnauthenticated:
      return 401;
    case Code::kPermissionDenied:
      return 403;
    case Code::kNotFound:
      return 404;
    case Code::kFailedPrecondition:
      return 412;
    case Code::kResourceExhausted:
      return RetryDelayOf(error) ? 429 : 413;
    case Code::kUnavailable:
    case Code::kCancelled:
      return 503;
    case Code::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

}  // namespace

Response RefusalHead(const Status& error) {
  Response head = {.status = HttpStatusOf(error)};
  if (head.status == 401) head.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (head.status == 415) head.headers.emplace_back("Accept-Encoding", "identity");
  if (const std::optional<absl::Duration> delay = RetryDelayOf(error)) {
    head.headers.emplace_back(
        "Retry-After", std::to_string(absl::ToInt64Seconds(absl::Ceil(*delay, absl::Seconds(1)))));
  }
  return head;
}

}  // namespace reprise::http
