#include "common/flags/ready_report.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "common/base/log.h"
#include "common/base/log_queue.h"
#include "common/flags/flag_set.h"

namespace reprise {

void AddReadyFdFlag(FlagSet& flags, int* fd) {
  flags.Add("ready-fd", fd, "A file descriptor that is told the bound ports, once serving");
}

void ReportReady(int fd, const ReadyReport& report) {
  if (fd < 0) return;
  FlushLogs();  // The launcher may look at the start-up's lines next.
  const std::string line =
      fmt::format("ready grpc-port={} http-port={}\n", report.grpc_port, report.http_port);
  if (write(fd, line.data(), line.size()) < 0) {
    LogWarning("cannot write to --ready-fd", {{"fd", fd}, {"reason", std::strerror(errno)}});
  }
  close(fd);
}

StatusOr<ReadyReport> ParseReadyReport(std::string_view line) {
  ReadyReport report;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): five digits cannot overflow.
  if (std::sscanf(std::string(line).c_str(), "ready grpc-port=%5d http-port=%5d", &report.grpc_port,
                  &report.http_port) != 2) {
    return InvalidArgument("'{}' is not a report of readiness", line);
  }
  return report;
}

}  // namespace reprise
