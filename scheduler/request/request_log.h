#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "scheduler/request/metrics.h"
#include "scheduler/request/request_record.h"
#include "scheduler/request/span_exporter.h"

namespace reprise {

// Accounts for each request once, in the log, the metrics and the traces alike, so that a bill
// comes to the same from any of them. Refusals cost a caller nothing, and a flood of them could
// crowd the lines of a bill out of the log, so beyond a ration they are only counted. Thread-safe,
// and no method blocks.
class RequestLog {
 public:
  // The references must outlive it.
  RequestLog(Metrics& metrics, SpanExporter& spans) : metrics_(metrics), spans_(spans) {}

  void Note(const RequestRecord& record);
  // For a call that is refused before, or without, becoming a Generation.
  void NoteRefusal(const Caller& caller, const Status& error);
  void NoteUnauthenticated(const Caller& stranger, const Status& error);

 private:
  // Whether fewer than `most` refusals of the tenant have come before in this second.
  bool IsWithinRation(const std::string& tenant, int most);

  Metrics& metrics_;
  SpanExporter& spans_;
  absl::Mutex mutex_;
  int64_t second_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, int> refusals_in_second_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
