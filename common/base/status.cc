#include "common/base/status.h"

#include <cstdlib>

#include "common/base/log_queue.h"

namespace reprise {

Status WithContext(const Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, MessageOf(status))};
}

void internal::CheckFailed(const char* condition, const char* file, int line) {
  FlushLogs();  // Makes room, if anyone reads.
  QueueLogLine(fmt::format("{}:{}: broken invariant: {}\n", file, line, condition));
  FlushLogs();
  std::abort();
}

}  // namespace reprise
