#include "worker/engine/engine_thread.h"

#include <pthread.h>

#include <ctime>
#include <utility>

namespace reprise {
namespace {

absl::Duration CpuTimeOf(std::jthread& thread) {
  clockid_t clock{};
  timespec time{};
  if (pthread_getcpuclockid(thread.native_handle(), &clock) == 0) clock_gettime(clock, &time);
  return absl::DurationFromTimespec(time);
}

}  // namespace

EngineThread::EngineThread(Engine& engine, Listener listener, absl::Duration pulse,
                           TurnWatchdog watchdog)
    : engine_(engine),
      listener_(std::move(listener)),
      pulse_(pulse),
      watchdog_(std::move(watchdog)),
      turner_([this] { TurnEngine(); }),
      courier_([this] { DeliverReports(); }) {}

EngineThread::~EngineThread() {
  const absl::MutexLock lock(&mutex_);
  stopping_ = true;
}

void EngineThread::Post(Command command) {
  const absl::MutexLock lock(&mutex_);
  commands_.push_back(std::move(command));
}

void EngineThread::TurnEngine() {
  for (bool stopped = false; !stopped;) {
    std::vector<Command> commands;
    bool stopping = false;
    {
      const absl::MutexLock lock(&mutex_);
      if (engine_.idle()) mutex_.Await(absl::Condition(this, &EngineThread::HasCommands));
      commands.swap(commands_);
      stopping = stopping_;
      turning_ = true;
    }
    for (const Command& command : commands) command(engine_);
    if (stopping) engine_.CancelAll(Unavailable("the worker is stopping"));
    Report report = engine_.Turn();

    const absl::MutexLock lock(&mutex_);
    reports_.push_back(std::move(report));
    turning_ = false;
    stopped = stopped_ = stopping && engine_.idle();
  }
}

void EngineThread::DeliverReports() {
  pthread_setname_np(pthread_self(), "courier");
  Report no_news;
  for (bool stopped = false; !stopped;) {
    std::vector<Report> reports;
    bool same_turn = false;
    {
      const absl::MutexLock lock(&mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(this, &EngineThread::HasReports), pulse_);
      reports.swap(reports_);
      stopped = stopped_;
      same_turn = turning_ && reports.empty();
    }
    Watch(same_turn);
    if (reports.empty()) listener_(no_news);
    for (const Report& report : reports) {
      listener_(report);
      no_news = {.load = report.load, .counters = report.counters, .health = report.health};
    }
  }
}

// It counts pulses, so that time for which the whole process was suspended is not held against it.
void EngineThread::Watch(bool same_turn) {
  bool stalled = same_turn;
  if (same_turn && watchdog_.computing_is_progress) {
    const absl::Duration before = std::exchange(cpu_time_, CpuTimeOf(turner_));
    stalled = cpu_time_ == before;
  }
  stalled_ = stalled ? stalled_ + pulse_ : absl::ZeroDuration();
  if (stalled && stalled_ >= watchdog_.limit && watchdog_.on_hang) watchdog_.on_hang();
}

}  // namespace reprise
