#include "scheduler/core.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "scheduler/heap.h"
#include "scheduler/request/resolve.h"

namespace reprise {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(50);
constexpr absl::Duration kStuckAfter = absl::Seconds(10);
constexpr size_t kMebibyte = 1 << 20;

int PromptThreads(const SchedulerOptions& options) {
  if (options.prompt_threads > 0) return options.prompt_threads;
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 2, 8);
}

// Unlike the time of day, it never goes back.
absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

Core::Core(const SchedulerOptions& given, TemplateDate date, Resolver resolver)
    : options(given),
      tenants(options.tenants_file),
      quotas(options.max_queued, options.max_queued_mb * kMebibyte),
      executor(PromptThreads(options)),
      prompts(options.limits, date, options.prompt_memo_mb * kMebibyte),
      warmer(prompts, executor, metrics),
      fleet(options.routing, options.max_conversations, SteadyNow),
      catalog(executor, {.rendering = options.limits.template_rendering,
                         .max_json_depth = options.limits.max_json_depth}),
      discovery(options, std::move(resolver), fleet, catalog),
      ticked_at_ms_(absl::ToUnixMillis(SteadyNow())) {}

StatusOr<std::unique_ptr<Core>> Core::Start(const SchedulerOptions& options, Resolver resolver) {
  RETURN_IF_ERROR(CheckSchedulerOptions(options));
  ASSIGN_OR_RETURN(const TemplateDate date, TemplateDate::Parse(options.template_date));
  std::unique_ptr<Core> core(new Core(options, date, std::move(resolver)));
  RETURN_IF_ERROR(core->tenants.Refresh());
  RETURN_IF_ERROR(core->discovery.Start());

  // Each has a thread, so that a slow name server or disk delays no failover.
  Core* const self = core.get();
  core->threads_.emplace_back("tick", kTick, [self] { self->Tick(); });
  core->threads_.emplace_back("resolve", options.resolve_interval,
                              [self] { self->discovery.Refresh(); });
  core->threads_.emplace_back("tenants", absl::Milliseconds(500),
                              [self] { self->RefreshTenants(); });
  core->threads_.emplace_back("trim", absl::Seconds(2), ReleaseFreePages);
  return core;
}

Core::~Core() {
  threads_.clear();
  streams.StopAdding();
  streams.AbortAll(Unavailable("the scheduler has stopped"));
  executor.Stop();
  discovery.Close();
}

void Core::Tick() {
  // Silence is counted in ticks: if this process is paused, its workers are not to blame.
  const std::vector<std::shared_ptr<WorkerLink>> links = discovery.links();
  for (const std::shared_ptr<WorkerLink>& link : links) link->Tick(kTick);
  if (const TenantSet purged = fleet.Tick(); !purged.empty()) prompts.ForgetTenants(purged);
  quotas.Tick(absl::Now());
  catalog.Prune(absl::Now());
  streams.Sweep(SteadyNow(), options.limits.stall_timeout);
  UpdateReadiness(links);
  ticked_at_ms_ = absl::ToUnixMillis(SteadyNow());
}

void Core::UpdateReadiness(const std::vector<std::shared_ptr<WorkerLink>>& links) {
  // A turn that was routed before its own worker had been heard would run cold.
  constexpr absl::Duration kWaitForStragglers = absl::Seconds(1);
  if (awaited_workers_) return;
  const int available = fleet.AvailableWorkers();
  if (available == 0) return;
  serving_for_ += kTick;
  if (serving_for_ >= kWaitForStragglers || std::ranges::all_of(links, &WorkerLink::settled)) {
    heard_workers_ = true;
  }
  awaited_workers_ = heard_workers_ && available >= options.await_workers;
}

void Core::RefreshTenants() {
  const Status status = tenants.Refresh();
  if (!status.ok() && status != tenants_error_) {
    LogError("cannot use the tenants file", {{"error", status}});
  }
  metrics.SetTenantsFileRejected(!status.ok());
  tenants_error_ = status;
}

bool Core::alive() const {
  return ports_respond_ && SteadyNow() - absl::FromUnixMillis(ticked_at_ms_) < kStuckAfter;
}

bool Core::ready() const {
  return alive() && awaited_workers_ && streams.is_adding() && fleet.AvailableWorkers() > 0;
}

StatusOr<Target> Core::Select(const Fleet::Selector& selector) const {
  if (!heard_workers_) return Unavailable("no worker can serve yet");
  RETURN_IF_ERROR(CheckName("model", selector.model));
  RETURN_IF_ERROR(CheckName("fingerprint", selector.fingerprint));
  return fleet.Select(selector);
}

v1::ListWorkersResponse Core::ListWorkers() const {
  v1::ListWorkersResponse response;
  for (const std::shared_ptr<WorkerLink>& link : discovery.links()) {
    *response.add_workers() = link->status();
  }
  response.set_queued(fleet.Queued());
  return response;
}

}  // namespace reprise
