#include "worker/engine/engine_thread.h"

#include <utility>

namespace reprise {

EngineThread::EngineThread(Engine& engine, Listener listener, absl::Duration pulse)
    : engine_(engine),
      listener_(std::move(listener)),
      pulse_(pulse),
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
    }
    for (const Command& command : commands) command(engine_);
    if (stopping) engine_.CancelAll(Unavailable("the worker is stopping"));
    Report report = engine_.Turn();

    const absl::MutexLock lock(&mutex_);
    reports_.push_back(std::move(report));
    stopped = stopped_ = stopping && engine_.idle();
  }
}

void EngineThread::DeliverReports() {
  Report no_news;
  for (bool stopped = false; !stopped;) {
    std::vector<Report> reports;
    {
      const absl::MutexLock lock(&mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(this, &EngineThread::HasReports), pulse_);
      reports.swap(reports_);
      stopped = stopped_;
    }
    if (reports.empty()) listener_(no_news);
    for (const Report& report : reports) {
      listener_(report);
      no_news = {.load = report.load, .counters = report.counters, .health = report.health};
    }
  }
}

}  // namespace reprise
