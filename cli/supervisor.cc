#include "cli/supervisor.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <span>

#include "absl/time/clock.h"
#include "cli/service_metrics.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/net/descriptors.h"
#include "common/net/http/status_page.h"
#include "common/net/status_socket.h"

namespace reprise::cli {
namespace {

constexpr absl::Duration kFirstRestartDelay = absl::Milliseconds(100);
constexpr absl::Duration kLongestRestartDelay = absl::Seconds(30);
// How long a child may take to exit once it has no requests left.
constexpr absl::Duration kExitGrace = absl::Seconds(30);
constexpr absl::Duration kPulsePeriod = absl::Seconds(1);

// One place in the service, which a series of processes fills.
struct Member {
  std::string name;
  CommandLine command;
  std::unique_ptr<ChildProcess> process;  // Null while none runs.
  std::optional<ReadyReport> ports;       // Known from the first time that it was ready.
  absl::Time ready_since = absl::InfiniteFuture();
  absl::Time start_at = absl::InfinitePast();
  absl::Duration restart_delay = kFirstRestartDelay;

  // Of the present process.
  std::shared_ptr<net::StatusAsker> status;
  absl::Duration silence;
  absl::Duration cpu_time;

  bool is_ready() const { return ready_since != absl::InfiniteFuture(); }
};

class Supervisor {
 public:
  explicit Supervisor(ServicePlan plan)
      : drain_timeout_(plan.drain_timeout),
        silence_limit_(plan.silence_limit),
        metrics_address_(plan.metrics_address),
        metrics_(plan.workers.size()) {
    for (CommandLine& worker : plan.workers) {
      members_.push_back({fmt::format("worker {}", members_.size()), std::move(worker)});
    }
    members_.push_back({.name = "the scheduler",
                        .command = std::move(plan.scheduler),
                        .start_at = absl::InfiniteFuture()});

    std::signal(SIGCHLD, SIG_DFL);  // If ignored, as a parent may have left it, none would come.
    std::signal(SIGPIPE, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGTERM, SIGINT, SIGCHLD}) sigaddset(&signals, signal);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    signal_fd_ = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    REPRISE_CHECK(signal_fd_ >= 0);
  }
  ~Supervisor() { close(signal_fd_); }

  Status Run(const std::function<void(const ReadyReport&)>& on_ready) {
    net::ShareOutDescriptors();  // There are two for each child.
    RETURN_IF_ERROR(ServeMetrics());
    bool announced = false;
    while (stop_signals_ == 0) {
      TakePulses();
      absl::Time next_event = absl::Now() + kPulsePeriod;
      for (Member& member : members_) {
        RETURN_IF_ERROR(Tend(member));
        if (!member.process) next_event = std::min(next_event, member.start_at);
      }
      if (scheduler().ports && !std::exchange(announced, true)) on_ready(*scheduler().ports);
      AwaitEvents(next_event);
    }
    LogInfo("stopping; a second signal ends open requests");
    Stop({&scheduler(), 1}, drain_timeout_ + kExitGrace);
    Stop(workers(), kExitGrace);
    return OkStatus();
  }

 private:
  std::span<Member> workers() { return std::span(members_).first(members_.size() - 1); }
  Member& scheduler() { return members_.back(); }

  // Its threads start after the signals have been blocked, and so take none.
  Status ServeMetrics() {
    if (!metrics_address_) return OkStatus();
    const net::Vitals vitals = {.is_alive = [] { return true; },
                                .is_ready = [this] { return metrics_.IsReady(); },
                                .metrics = [this] { return metrics_.Text(); }};
    ASSIGN_OR_RETURN(status_page_, http::StartStatusPage(*metrics_address_, vitals));
    return OkStatus();
  }

  // Silence is counted in pulses: if the whole machine was paused, no child is to blame.
  void TakePulses() {
    const auto now = std::chrono::steady_clock::now();
    if (absl::FromChrono(now - pulsed_at_) < kPulsePeriod) return;
    pulsed_at_ = now;
    for (Member& member : members_) {
      if (!member.process) continue;
      // Loading a model can hold up every thread, as when memory is pinned, but it uses the CPU.
      const absl::Duration cpu_before = std::exchange(member.cpu_time, member.process->CpuTime());
      const bool is_loading = !member.is_ready() && member.cpu_time > cpu_before;
      const bool lives = member.status->TakePulse() || is_loading;
      member.silence = lives ? absl::ZeroDuration() : member.silence + kPulsePeriod;
      if (member.silence < silence_limit_) continue;
      LogWarning("killing a child that does not answer",
                 {{"child", member.name}, {"silent_for", absl::FormatDuration(member.silence)}});
      member.process->Signal(SIGKILL);
      member.silence = absl::ZeroDuration();
    }
  }

  Status Launch(Member& member) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return FileError("make a socket for", member.command.program);
    }
    const UniqueFd theirs(ends[1]);
    member.status = std::make_shared<net::StatusAsker>(UniqueFd(ends[0]));
    member.silence = absl::ZeroDuration();
    metrics_.SetChild(&member - members_.data(), member.status);
    ASSIGN_OR_RETURN(member.process, ChildProcess::Start(CommandOf(member), theirs.get()));
    LogInfo("started a child", {{"child", member.name}, {"pid", member.process->pid()}});
    return OkStatus();
  }

  // Notices that the member's process has ended, and starts another when it is time.
  Status Tend(Member& member) {
    if (const auto ending = member.process ? member.process->Reap() : std::nullopt) {
      if (!member.ports) return Unavailable("{} {} before it was ready", member.name, *ending);
      LogWarning("restarting a child", {{"child", member.name}, {"cause", *ending}});
      DelayRestart(member);
    }
    if (member.process || absl::Now() < member.start_at) return OkStatus();
    Status launched = Launch(member);
    if (launched.ok() || !member.ports) return launched;
    LogError("cannot restart a child", {{"child", member.name}, {"cause", launched}});
    DelayRestart(member);
    return OkStatus();
  }

  static void DelayRestart(Member& member) {
    const absl::Time now = absl::Now();
    if (now - member.ready_since > kLongestRestartDelay) member.restart_delay = kFirstRestartDelay;
    member.process = nullptr;
    member.ready_since = absl::InfiniteFuture();
    member.start_at = now + member.restart_delay;
    member.restart_delay = std::min(2 * member.restart_delay, kLongestRestartDelay);
  }

  CommandLine CommandOf(const Member& member) {
    CommandLine command = member.command;
    std::vector<std::string>& arguments = command.arguments;
    if (member.ports) arguments.push_back(fmt::format("--grpc-port={}", member.ports->grpc_port));
    if (&member != &scheduler()) return command;

    std::vector<std::string> addresses;
    for (const Member& worker : workers()) {
      addresses.push_back(fmt::format("127.0.0.1:{}", worker.ports->grpc_port));
    }
    arguments.push_back(fmt::format("--worker-addresses={}", fmt::join(addresses, ",")));
    // Only the first start waits for every worker. Later, one that is down must not hold it up.
    arguments.push_back(member.ports ? fmt::format("--http-port={}", member.ports->http_port)
                                     : fmt::format("--await-workers={}", addresses.size()));
    return command;
  }

  // Waits for a signal, a report of readiness or `deadline`, and records what came.
  void AwaitEvents(absl::Time deadline) {
    std::vector<pollfd> fds;
    fds.reserve(members_.size() + 1);
    for (const Member& member : members_) {
      fds.push_back({member.process ? member.process->ready_fd() : -1, POLLIN});
    }
    fds.push_back({signal_fd_, POLLIN});
    const timespec timeout =
        absl::ToTimespec(std::clamp(deadline - absl::Now(), absl::ZeroDuration(), absl::Hours(1)));
    ppoll(fds.data(), fds.size(), &timeout, nullptr);

    for (signalfd_siginfo signal{}; read(signal_fd_, &signal, sizeof signal) > 0;) {
      if (signal.ssi_signo != SIGCHLD) ++stop_signals_;
    }
    for (size_t i = 0; i < members_.size(); ++i) {
      if (fds[i].revents != 0) ReadReport(members_[i]);
    }
  }

  void ReadReport(Member& member) {
    const std::optional<ReadyReport> report = member.process->AwaitReady();
    if (!report) return;
    member.ports = report;
    member.ready_since = absl::Now();
    const auto has_port = [](const Member& worker) { return worker.ports.has_value(); };
    if (!scheduler().ports && std::ranges::all_of(workers(), has_port)) {
      scheduler().start_at = absl::InfinitePast();
    }
  }

  void Stop(std::span<Member> members, absl::Duration grace) {
    for (const Member& member : members) {
      if (!member.process) continue;
      // One that is still loading has nothing to drain.
      member.process->Signal(member.is_ready() ? SIGTERM : SIGKILL);
      member.process->Signal(SIGCONT);
    }
    const auto has_ended = [](Member& member) { return !member.process || member.process->Reap(); };
    const absl::Time deadline = absl::Now() + grace;
    while (!std::ranges::all_of(members, has_ended) && stop_signals_ < 2 &&
           absl::Now() < deadline) {
      AwaitEvents(deadline);
    }
    for (Member& member : members) member.process = nullptr;
  }

  const absl::Duration drain_timeout_;
  const absl::Duration silence_limit_;
  const std::optional<HostPort> metrics_address_;
  std::vector<Member> members_;  // The workers, then the scheduler.
  std::chrono::steady_clock::time_point pulsed_at_;
  ServiceMetrics metrics_;
  std::unique_ptr<http::Server> status_page_;
  int signal_fd_ = -1;
  int stop_signals_ = 0;
};

}  // namespace

Status Supervise(ServicePlan plan, const std::function<void(const ReadyReport&)>& on_ready) {
  return Supervisor(std::move(plan)).Run(on_ready);
}

}  // namespace reprise::cli
