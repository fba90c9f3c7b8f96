#include "common/rpc/library_logs.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>

#include <string>

#include "absl/strings/match.h"
#include "common/base/log.h"
#include "common/base/log_queue.h"

namespace reprise {
namespace {

void LogForGrpc(gpr_log_func_args* entry) {
  const auto log = entry->severity == GPR_LOG_SEVERITY_ERROR ? LogWarning : LogInfo;
  log("a message from gRPC",
      {{"text", entry->message}, {"file", entry->file}, {"line", entry->line}});
  // The process aborts next.
  if (absl::StartsWithIgnoreCase(entry->message, "assertion failed")) FlushLogs();
}

void LogForProtobuf(google::protobuf::LogLevel level, const char* file, int line,
                    const std::string& message) {
  LogWarning("a message from Protobuf", {{"text", message}, {"file", file}, {"line", line}});
  if (level == google::protobuf::LOGLEVEL_FATAL) FlushLogs();
}

}  // namespace

void RouteLibraryLogs() {
  gpr_set_log_function(LogForGrpc);
  google::protobuf::SetLogHandler(LogForProtobuf);
}

}  // namespace reprise
