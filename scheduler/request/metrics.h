#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "reprise/v1/admin.pb.h"

namespace reprise {

// The scheduler's Prometheus metrics (docs/reference/metrics.md). Label values come from fixed
// sets and the tenants file, never from a request. Thread-safe.
class Metrics {
 public:
  struct Usage {
    int64_t prompt_tokens = 0;
    int64_t cached_tokens = 0;
    int64_t completion_tokens = 0;
  };

  Metrics();
  ~Metrics();

  // `code` is the name of a status code.
  void CountRequest(const std::string& tenant, const std::string& code, const Usage& usage);
  void CountUnauthenticated();
  void CountFailover();
  void CountWarmUp();
  void SetTenantsFileRejected(bool rejected);
  void ObserveQueueTime(absl::Duration time);
  void ObserveTimeToFirstToken(absl::Duration time);
  void ObserveTimeBetweenTokens(absl::Duration time);

  // In the text format. The gauges are read off the arguments.
  std::string Text(const v1::ListWorkersResponse& fleet, bool ready);

 private:
  struct Series;

  std::unique_ptr<Series> series_;
};

}  // namespace reprise
