#include "worker/engine/engine.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

bool HasDrafts(const Step& step) {
  return std::ranges::any_of(step.entries,
                             [](const StepEntry& entry) { return !entry.drafts.empty(); });
}

}  // namespace

Engine::Engine(Runner& runner, const ModelTraits& traits, std::string fingerprint,
               EngineOptions options)
    : runner_(runner),
      traits_(traits),
      options_(std::move(options)),
      pool_(options_.pages, options_.grid.chunk_tokens, std::move(fingerprint)),
      batcher_(options_, pool_) {
  REPRISE_CHECK(int64_t{options_.pages} * options_.grid.chunk_tokens >= options_.max_context);
  REPRISE_CHECK(options_.pipeline_depth >= 1 && options_.pipeline_depth <= kMaxStepsInFlight);
}

void Engine::TraceKv(std::function<void(KvTrace)> on_trace) {
  tracer_.emplace(runner_, traits_, options_.pages, options_.grid.chunk_tokens);
  on_trace_ = std::move(on_trace);
}

void Engine::Submit(Request request) {
  Status status = health_;
  status.Update(Validate(request, traits_.vocabulary, options_.max_context));
  if (status.ok()) {
    batcher_.Add(std::move(request));
  } else {
    batcher_.Refuse(request.id, status);
  }
}

int Engine::Purge(std::string_view tenant) {
  batcher_.StopCaching(tenant);
  return pool_.Purge(TagOf(tenant));
}

Report Engine::Turn() {
  if (const Status status = Advance(); !status.ok()) {
    health_ = Unavailable("the worker's device has failed: {}", MessageOf(status));
    in_flight_.clear();
    batcher_.CancelAll(health_);
    batcher_.ReleaseEnded();
  }
  Report report = batcher_.Collect();
  report.cache_changes = pool_.TakeChanges();
  report.health = health_;
  return report;
}

// With a pipeline, step N + 1 is planned and launched while step N runs, so the device never waits
// for the host. It takes the tokens that step N will pick straight from the device.
Status Engine::Advance() {
  RETURN_IF_ERROR(ReleaseEnded());  // Those cancelled since the last turn.
  ASSIGN_OR_RETURN(const bool launched, LaunchNext());
  const bool may_launch_more = launched && std::ssize(in_flight_) < options_.pipeline_depth;
  if (!in_flight_.empty() && !may_launch_more) RETURN_IF_ERROR(SettleOldest());
  return ReleaseEnded();
}

StatusOr<bool> Engine::LaunchNext() {
  // Where a sequence goes on depends on how many of its drafts are kept.
  if (!in_flight_.empty() && HasDrafts(in_flight_.back())) return false;
  std::optional<Step> step = batcher_.Plan(!in_flight_.empty());
  if (!step) return false;
  RETURN_IF_ERROR(runner_.Launch(step->plan));
  if (tracer_) tracer_->NoteLaunch(*step);
  in_flight_.push_back(*std::move(step));
  return true;
}

Status Engine::SettleOldest() {
  ASSIGN_OR_RETURN(const std::vector<Pick> picks, runner_.Await());
  batcher_.Settle(in_flight_.front(), picks);
  in_flight_.pop_front();
  return OkStatus();
}

Status Engine::ReleaseEnded() {
  if (tracer_ && !batcher_.ended().empty()) {
    while (!in_flight_.empty()) RETURN_IF_ERROR(SettleOldest());
    for (const std::unique_ptr<Sequence>& sequence : batcher_.ended()) {
      if (sequence->ending()->rows == 0) continue;
      ASSIGN_OR_RETURN(KvTrace trace, tracer_->Read(*sequence));
      on_trace_(std::move(trace));
    }
  }
  batcher_.ReleaseEnded();
  return OkStatus();
}

}  // namespace reprise
