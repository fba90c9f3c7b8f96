// How a server tells the process that launched it that it is ready, and on which ports. The
// launcher passes the writing end of a pipe as --ready-fd. A server that cannot start logs why and
// exits, which the launcher sees as the end of the pipe.
#pragma once

#include <string_view>

#include "common/base/status.h"

namespace reprise {

class FlagSet;

struct ReadyReport {
  int grpc_port = 0;
  int http_port = 0;  // 0 for a server without one.
};

// Adds --ready-fd. `*fd` should start as -1, which stands for no launcher.
void AddReadyFdFlag(FlagSet& flags, int* fd);

// Writes the line "ready grpc-port=N http-port=N" to `fd` and closes it. Does nothing for -1.
void ReportReady(int fd, const ReadyReport& report);

StatusOr<ReadyReport> ParseReadyReport(std::string_view line);

}  // namespace reprise
