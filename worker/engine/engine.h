#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/engine/adapter_pager.h"
#include "worker/engine/batcher.h"
#include "worker/engine/kv_trace.h"

namespace reprise {

// Runs requests on a Runner by continuous batching. For one thread at a time: see EngineThread.
class Engine {
 public:
  // `runner` outlives the engine, allows options.runner_limits(), and has no step in flight.
  // `tiers`, if any, move that runner's pages.
  Engine(Runner& runner, const ModelTraits& traits, std::string fingerprint, EngineOptions options,
         std::unique_ptr<LowerTiers> tiers = nullptr);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Hands over the KV trace of each request that ends, unless it only warms the cache or must stay
  // in memory. Call it before the first turn. Each trace stalls the device while it is read.
  void TraceKv(std::function<void(KvTrace)> on_trace);

  // Every request gets an ending in some report, also one that is refused or cancelled.
  void Submit(Request request);
  void Cancel(RequestId id, const Status& reason) { batcher_.Cancel(id, reason); }
  void CancelAll(const Status& reason) { batcher_.CancelAll(reason); }
  // Drops the tenants' chunks from every tier, and their grammars. Their requests go on, and cache
  // nothing more. `done` is called, perhaps later and on another thread, with the number of copies
  // dropped.
  void Purge(const TenantSet& tenants, std::function<void(StatusOr<int>)> done);
  // Gives another worker a chunk of `tenant`, from whichever tier has it. Needs `tiers`.
  void Export(const ChunkKey& key, std::string_view tenant, ImageReader reader);
  // Drops the chunks that were last used before `cutoff` from every tier.
  void Expire(absl::Time cutoff);

  // Whether there is nothing to do until the next request. Then the disk tier is up to date.
  bool idle() const;

  // Launches at most one step, and waits for the oldest unless the pipeline has room for another.
  // After a device error every request, present or later, ends as UNAVAILABLE.
  Report Turn();

  // INTERNAL unless every page is accounted for.
  Status Audit() const { return pool_.Audit(batcher_.HeldPages()); }

 private:
  Status Advance();
  Status Launch();
  Status PumpTiers();
  Status SupplyMasks();
  Status SettleOldest();
  Status ReleaseEnded();
  Status TraceRowsLeavingWindows();
  void Fail(const Status& cause);

  Runner& runner_;
  const ModelTraits traits_;
  const EngineOptions options_;
  const std::unique_ptr<LowerTiers> tiers_;
  const std::unique_ptr<Drafter> drafter_;  // Null with drafts off.
  PagePool pool_;
  MaskMaker mask_maker_;
  std::vector<uint32_t> masks_;
  Batcher batcher_;
  AdapterPager adapters_{runner_, options_.adapter_bytes};
  std::optional<Step> planned_;
  std::deque<Step> in_flight_;
  absl::Time oldest_began_;  // When the device began the oldest step in flight.
  std::optional<KvTracer> tracer_;
  std::function<void(KvTrace)> on_trace_;
  Status health_;
};

}  // namespace reprise
