#include "cli/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <filesystem>

#include "common/base/file.h"

namespace reprise::cli {
namespace {

// The arguments of execve, made ahead because a forked child may not allocate. They point into
// the command.
class ExecArguments {
 public:
  explicit ExecArguments(const CommandLine& command) {
    // Found once: after an upgrade has replaced the file, the link no longer names it.
    static const std::filesystem::path folder = [] {
      std::error_code ignored;
      return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
    }();
    path_ = folder / command.program;
    arguments_.push_back(path_.c_str());
    for (const std::string& argument : command.arguments) arguments_.push_back(argument.c_str());
    arguments_.push_back(nullptr);

    for (char** inherited = environ; *inherited != nullptr; ++inherited) {
      const std::string_view name(*inherited, std::strcspn(*inherited, "=") + 1);
      const auto overrides = [&](const std::string& ours) { return ours.starts_with(name); };
      if (std::ranges::none_of(command.environment, overrides)) environment_.push_back(*inherited);
    }
    for (const std::string& entry : command.environment) environment_.push_back(entry.c_str());
    environment_.push_back(nullptr);
  }

  const std::filesystem::path& path() const { return path_; }

  void Execute() const {
    execve(path_.c_str(), const_cast<char**>(arguments_.data()),
           const_cast<char**>(environment_.data()));
  }

 private:
  std::filesystem::path path_;
  std::vector<const char*> arguments_;
  std::vector<const char*> environment_;
};

[[noreturn]] void BecomeChild(const ExecArguments& arguments, pid_t parent, int ready_fd,
                              int status_fd) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setpgid(0, 0);
  // Outside the terminal's foreground group, writing a log line must not stop the child.
  std::signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  fcntl(ready_fd, F_SETFD, 0);
  if (status_fd >= 0) fcntl(status_fd, F_SETFD, 0);
  // The parent may have died before the death signal was asked for.
  if (getppid() == parent) arguments.Execute();
  _exit(127);
}

}  // namespace

Status Execute(const CommandLine& command) {
  const ExecArguments arguments(command);
  arguments.Execute();
  return FileError("run", arguments.path());
}

StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(CommandLine command, int status_fd) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FileError("make a pipe for", command.program);
  const auto [reader, writer] = ends;
  command.arguments.push_back(fmt::format("--ready-fd={}", writer));
  if (status_fd >= 0) command.arguments.push_back(fmt::format("--status-fd={}", status_fd));
  const ExecArguments arguments(command);

  const pid_t parent = getpid();
  const pid_t pid = access(arguments.path().c_str(), X_OK) == 0 ? fork() : -1;
  if (pid == 0) BecomeChild(arguments, parent, writer, status_fd);
  Status status = pid < 0 ? FileError("run", arguments.path()) : OkStatus();
  close(writer);
  if (status.ok()) return std::unique_ptr<ChildProcess>(new ChildProcess(pid, reader));
  close(reader);
  return status;
}

ChildProcess::~ChildProcess() {
  Signal(SIGKILL);
  Reap(/*wait=*/true);
  if (ready_fd_ >= 0) close(ready_fd_);
}

std::optional<ReadyReport> ChildProcess::AwaitReady() {
  // A pipe delivers a write this short in one piece.
  std::array<char, 256> line{};
  const ssize_t size = TEMP_FAILURE_RETRY(read(ready_fd_, line.data(), line.size()));
  close(std::exchange(ready_fd_, -1));
  const auto report = ParseReadyReport(std::string_view(line.data(), std::max<ssize_t>(size, 0)));
  return report.ok() ? std::optional(*report) : std::nullopt;
}

void ChildProcess::Signal(int signal) const {
  // Once reaped, the id may be another process's.
  if (!ending_) kill(pid_, signal);
}

absl::Duration ChildProcess::CpuTime() const {
  clockid_t clock = 0;
  timespec time{};
  if (!ending_ && clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &time);
  return absl::DurationFromTimespec(time);
}

std::optional<std::string> ChildProcess::Reap(bool wait) {
  int status = 0;
  if (!ending_ && TEMP_FAILURE_RETRY(waitpid(pid_, &status, wait ? 0 : WNOHANG)) != 0) {
    ending_ = WIFSIGNALED(status) ? fmt::format("was ended by signal {}", WTERMSIG(status))
                                  : fmt::format("exited with status {}", WEXITSTATUS(status));
  }
  return ending_;
}

}  // namespace reprise::cli
