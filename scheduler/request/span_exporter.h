#pragma once

#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "scheduler/request/metrics.h"
#include "scheduler/request/request_record.h"

namespace reprise {

// Sends requests' spans to an OpenTelemetry collector, in batches, from a thread of its own. Spans
// that the collector does not take, or that pile up while it is slow, are dropped and counted.
// Thread-safe, and only the destructor blocks, to send what is left.
class SpanExporter {
 public:
  // With an empty `endpoint` it does nothing. One without a path gets OTLP's, /v1/traces. `metrics`
  // must outlive it.
  SpanExporter(const std::string& endpoint, Metrics& metrics);
  ~SpanExporter();

  void Add(const RequestRecord& record);

 private:
  void Run();

  const std::string url_;
  Metrics& metrics_;
  absl::Mutex mutex_;
  std::vector<std::string> spans_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace reprise
