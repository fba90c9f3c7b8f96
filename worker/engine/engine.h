#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "worker/engine/batcher.h"
#include "worker/engine/kv_trace.h"

namespace reprise {

// Runs requests on a Runner by continuous batching. For one thread at a time: see EngineThread.
class Engine {
 public:
  // `runner` outlives the engine, allows options.runner_limits(), and has no step in flight.
  Engine(Runner& runner, const ModelTraits& traits, std::string fingerprint, EngineOptions options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Hands over the KV trace of each request that ends from now on. Call it before the first turn.
  // Each trace stalls the device while it is read.
  void TraceKv(std::function<void(KvTrace)> on_trace);

  // Every request gets an ending in some report, also one that is refused or cancelled.
  void Submit(Request request);
  void Cancel(RequestId id, const Status& reason) { batcher_.Cancel(id, reason); }
  void CancelAll(const Status& reason) { batcher_.CancelAll(reason); }
  // Forgets a tenant's chunks and returns their number. Its requests go on, and cache nothing more.
  int Purge(std::string_view tenant);

  // Whether there is nothing to do until the next request.
  bool idle() const { return batcher_.empty() && in_flight_.empty(); }

  // Launches at most one step, and waits for the oldest unless the pipeline has room for another.
  // After a device error every request, present or later, ends as UNAVAILABLE.
  Report Turn();

  // INTERNAL unless every page is accounted for.
  Status Audit() const { return pool_.Audit(batcher_.HeldPages()); }

 private:
  Status Advance();
  StatusOr<bool> LaunchNext();
  Status SettleOldest();
  Status ReleaseEnded();

  Runner& runner_;
  const ModelTraits traits_;
  const EngineOptions options_;
  PagePool pool_;
  Batcher batcher_;
  std::deque<Step> in_flight_;
  std::optional<KvTracer> tracer_;
  std::function<void(KvTrace)> on_trace_;
  Status health_;
};

}  // namespace reprise
