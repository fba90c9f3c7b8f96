#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "scheduler/fleet/discovery.h"
#include "scheduler/fleet/fleet.h"
#include "scheduler/fleet/model_catalog.h"
#include "scheduler/metrics.h"
#include "scheduler/options.h"
#include "scheduler/periodic.h"
#include "scheduler/request/open_streams.h"
#include "scheduler/request/prompt_maker.h"
#include "scheduler/request/warmer.h"
#include "scheduler/tenants/fair_executor.h"
#include "scheduler/tenants/quotas.h"
#include "scheduler/tenants/tenant_directory.h"

namespace reprise {

// A scheduler less its listening ports: the parts that requests share, each of them thread-safe,
// and the threads that keep them up to date.
class Core {
 public:
  // Fails on a bad option, tenants file or address. Workers are dialled in the background.
  static StatusOr<std::unique_ptr<Core>> Start(const SchedulerOptions& options, Resolver resolver);
  // Ends every request, and waits for all callbacks.
  ~Core();

  // Whether Tick, which takes each of the locks that requests share, has lately run to its end,
  // and the ports respond.
  bool alive() const;
  void SetPortsRespond(bool respond) { ports_respond_ = respond; }
  // Whether it is alive, a worker can serve, --await-workers was once met, and it is not
  // draining.
  bool ready() const;

  // Fleet::Select, but UNAVAILABLE in the first moments, while only some workers have been heard.
  StatusOr<Target> Select(const Fleet::Selector& selector) const;

  v1::ListWorkersResponse ListWorkers() const;

  const SchedulerOptions options;
  Metrics metrics;
  TenantDirectory tenants;
  Quotas quotas;
  OpenStreams streams;
  FairExecutor executor;
  PromptMaker prompts;
  Warmer warmer;
  Fleet fleet;
  ModelCatalog catalog;
  Discovery discovery;

 private:
  Core(const SchedulerOptions& given, TemplateDate date, Resolver resolver);

  void Tick();
  void UpdateReadiness(const std::vector<std::shared_ptr<WorkerLink>>& links);
  void RefreshTenants();

  std::atomic<int64_t> ticked_at_ms_;  // On the steady clock.
  std::atomic<bool> ports_respond_ = true;
  std::atomic<bool> heard_workers_ = false;
  std::atomic<bool> awaited_workers_ = false;
  absl::Duration serving_for_;  // Used by Tick alone.
  Status tenants_error_;        // Used by RefreshTenants alone.
  std::list<Periodic> threads_;
};

}  // namespace reprise
