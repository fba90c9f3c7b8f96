#pragma once

#include <cstdint>

#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "scheduler/request/metrics.h"
#include "scheduler/request/request_record.h"
#include "scheduler/request/span_exporter.h"

namespace reprise {

// Accounts for each request once, in the log, the metrics and the traces alike, so that a bill
// comes to the same from any of them. Thread-safe, and no method blocks.
class RequestLog {
 public:
  // The references must outlive it.
  RequestLog(Metrics& metrics, SpanExporter& spans) : metrics_(metrics), spans_(spans) {}

  void Note(const RequestRecord& record);
  // For a call that is refused before, or without, becoming a Generation.
  void NoteRefusal(const Caller& caller, const Status& error);
  // Anyone can cause these, so only some are logged, and none can crowd out a tenant's line.
  void NoteUnauthenticated(const Caller& stranger, const Status& error);

 private:
  Metrics& metrics_;
  SpanExporter& spans_;
  absl::Mutex mutex_;
  int64_t second_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t strangers_in_second_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace reprise
