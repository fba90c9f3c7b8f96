#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/time/time.h"
#include "reprise/v1/admin.pb.h"
#include "scheduler/tenants/quotas.h"

namespace prometheus {
class Histogram;
}

namespace reprise {

// The scheduler's Prometheus metrics (docs/reference/metrics.md). Label values come from fixed
// sets, the tenants file and workers, never from a request. Thread-safe.
class Metrics {
 public:
  struct Usage {
    int64_t prompt_tokens = 0;
    int64_t cached_tokens = 0;
    int64_t completion_tokens = 0;
  };

  enum class Audit : uint8_t { kHeld, kMismatch, kSkipped };

  // The histograms of one tenant and model. It must not outlive the Metrics.
  class Latencies {
   public:
    void ObserveQueueTime(absl::Duration time) const;
    void ObserveTimeToFirstToken(absl::Duration time) const;
    void ObserveTimeBetweenTokens(absl::Duration time) const;

   private:
    friend class Metrics;
    prometheus::Histogram* queue_time_ = nullptr;
    prometheus::Histogram* time_to_first_token_ = nullptr;
    prometheus::Histogram* time_between_tokens_ = nullptr;
  };

  // What the gauges are read off.
  struct State {
    const v1::ListWorkersResponse& fleet;
    std::span<const Quotas::Load> tenants;
    bool ready = false;
  };

  Metrics();
  ~Metrics();

  // `code` is the name of a status code. `model` is empty if the request never came to one.
  void CountRequest(const std::string& tenant, const std::string& model, const std::string& code,
                    const Usage& usage);
  void CountUnauthenticated();
  void CountFailover();
  void CountWarmUp();
  void CountAudit(Audit outcome);
  void CountFaultyWorker();
  void CountRecall();
  void CountDroppedReceipt();
  void SetTenantsFileRejected(bool rejected);
  void CountDroppedSpans(int64_t spans);
  Latencies LatenciesOf(const std::string& tenant, const std::string& model);

  // In the text format. Unless it `names_tenants`, their latencies are pooled and the rest of their
  // series are left out.
  std::string Text(const State& state, bool names_tenants);

 private:
  struct Series;

  std::unique_ptr<Series> series_;
};

}  // namespace reprise
