// Failures travel as absl::Status. A message names the offending value and is fit to show a user.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace reprise {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

// Makes errors of one code from a format string: `InvalidArgument("top_p is {}", top_p)`.
struct ErrorFactory {
  absl::StatusCode code;

  template <typename... Args>
  Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return Status(code, fmt::format(format, std::forward<Args>(args)...));
  }
};

inline constexpr ErrorFactory Cancelled{absl::StatusCode::kCancelled};
inline constexpr ErrorFactory DataLoss{absl::StatusCode::kDataLoss};
inline constexpr ErrorFactory DeadlineExceeded{absl::StatusCode::kDeadlineExceeded};
inline constexpr ErrorFactory FailedPrecondition{absl::StatusCode::kFailedPrecondition};
inline constexpr ErrorFactory Internal{absl::StatusCode::kInternal};
inline constexpr ErrorFactory InvalidArgument{absl::StatusCode::kInvalidArgument};
inline constexpr ErrorFactory NotFound{absl::StatusCode::kNotFound};
inline constexpr ErrorFactory PermissionDenied{absl::StatusCode::kPermissionDenied};
inline constexpr ErrorFactory ResourceExhausted{absl::StatusCode::kResourceExhausted};
inline constexpr ErrorFactory Unauthenticated{absl::StatusCode::kUnauthenticated};
inline constexpr ErrorFactory Unavailable{absl::StatusCode::kUnavailable};
inline constexpr ErrorFactory Unimplemented{absl::StatusCode::kUnimplemented};

// The message as a standard view, which Abseil's own view is not on every distribution.
inline std::string_view MessageOf(const Status& status) {
  return {status.message().data(), status.message().size()};
}

// Puts "context: " before an error's message. OK stays OK.
Status WithContext(const Status& status, std::string_view context);

namespace internal {
[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);
}  // namespace internal

}  // namespace reprise

// Aborts, in every build type, on a broken invariant. Never for anything that input can cause.
#define REPRISE_CHECK(condition) \
  ((condition) ? void() : ::reprise::internal::CheckFailed(#condition, __FILE__, __LINE__))

#define RETURN_IF_ERROR(expression)                                                    \
  do {                                                                                 \
    if (::absl::Status status_of_ = (expression); !status_of_.ok()) return status_of_; \
  } while (false)

#define REPRISE_JOIN_TOKENS(a, b) a##b
#define REPRISE_JOIN(a, b) REPRISE_JOIN_TOKENS(a, b)

// `ASSIGN_OR_RETURN(auto value, Parse(text));` unwraps a StatusOr or returns its error.
#define ASSIGN_OR_RETURN(target, ...) \
  REPRISE_ASSIGN_OR_RETURN(REPRISE_JOIN(result_, __COUNTER__), target, __VA_ARGS__)
#define REPRISE_ASSIGN_OR_RETURN(result, target, ...)  \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
