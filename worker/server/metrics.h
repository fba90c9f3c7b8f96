#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "common/cache/chunk_key.h"
#include "worker/engine/request.h"

namespace reprise {

// The worker's Prometheus metrics (docs/reference/metrics.md). No label's value comes from a
// request. Thread-safe, but for SetCapacity, Observe and ObserveAdapters, which are for one thread
// at a time.
class WorkerMetrics {
 public:
  WorkerMetrics();
  ~WorkerMetrics();

  // Call it before the first report.
  void SetCapacity(int pages, const CacheGrid& grid, int64_t adapter_bytes);
  void Observe(const Report& report);
  // Since the later of those two.
  absl::Duration SinceLastReport() const;

  void ObserveAdapters(const AdapterMeter& meter);
  void SetAdaptersLoaded(int count);

  void SetReady(bool ready);
  bool ready() const;

  void CountRequest(absl::StatusCode code);
  void ObserveQueueTime(absl::Duration time);
  void ObserveTimeToFirstToken(absl::Duration time);
  void ObserveTimeBetweenTokens(absl::Duration time);

  // In the text format.
  std::string Text() const;

 private:
  struct Series;

  const std::unique_ptr<Series> series_;
  double tokens_in_page_ = 0;  // As EngineOptions::TokensIn counts them.
  std::atomic<std::chrono::steady_clock::time_point> reported_at_;
};

}  // namespace reprise
