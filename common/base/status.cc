#include "common/base/status.h"

#include <cstdio>
#include <cstdlib>

namespace reprise {

Status WithContext(const Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, MessageOf(status))};
}

void internal::CheckFailed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "{}:{}: broken invariant: {}\n", file, line, condition);
  std::abort();
}

}  // namespace reprise
