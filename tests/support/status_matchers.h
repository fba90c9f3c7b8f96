#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/base/status.h"

namespace reprise {

inline Status StatusOf(const Status& status) { return status; }
template <typename T>
Status StatusOf(const StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr that failed with `code` and has `fragment` in its message.
MATCHER_P2(FailsWith, code, fragment, "") {
  const Status status = StatusOf(arg);
  *result_listener << "the status is " << status;
  return status.code() == code && MessageOf(status).find(fragment) != std::string_view::npos;
}

}  // namespace reprise

#define ASSERT_OK(...) ASSERT_EQ(::reprise::StatusOf(__VA_ARGS__), ::absl::OkStatus())
#define EXPECT_OK(...) EXPECT_EQ(::reprise::StatusOf(__VA_ARGS__), ::absl::OkStatus())

#define ASSERT_OK_AND_ASSIGN(target, ...) \
  REPRISE_ASSERT_OK_AND_ASSIGN(REPRISE_JOIN(result_, __COUNTER__), target, __VA_ARGS__)
#define REPRISE_ASSERT_OK_AND_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                            \
  ASSERT_TRUE(result.ok()) << result.status();            \
  target = *std::move(result)
