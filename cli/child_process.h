#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/flags/ready_report.h"

namespace reprise::cli {

struct CommandLine {
  std::string program;  // One of Reprise's, which lie beside this one.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;  // NAME=VALUE, over this process's own.
};

// Replaces this process. Returns only on failure.
Status Execute(const CommandLine& command);

// A server that this process has started, and that cannot outlive the thread that started it or
// this object. It shares our output but not our process group, so Ctrl-C reaches us alone.
class ChildProcess {
 public:
  // Adds --ready-fd to the arguments, and --status-fd unless `status_fd` is -1.
  static StatusOr<std::unique_ptr<ChildProcess>> Start(CommandLine command, int status_fd = -1);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  pid_t pid() const { return pid_; }

  // Becomes readable when AwaitReady would not block. -1 after that call.
  int ready_fd() const { return ready_fd_; }
  // Nothing if the child ends without having been ready.
  std::optional<ReadyReport> AwaitReady();

  void Signal(int signal) const;
  // What all its threads have used so far.
  absl::Duration CpuTime() const;

  // How the child ended, as "exited with status 1". Nothing while it runs, unless `wait` is set.
  std::optional<std::string> Reap(bool wait = false);

 private:
  ChildProcess(pid_t pid, int ready_fd) : pid_(pid), ready_fd_(ready_fd) {}

  const pid_t pid_;
  int ready_fd_;
  std::optional<std::string> ending_;
};

}  // namespace reprise::cli
