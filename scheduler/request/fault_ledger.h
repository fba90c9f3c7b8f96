#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "scheduler/fleet/conversation_table.h"

namespace reprise {

// What audits remember from one to the next, so that a fault which drains nobody does not empty the
// caches again and again. Times are times of day. Not thread-safe.
class FaultLedger {
 public:
  // How long after any recall the next must wait, unless it follows a drain.
  absl::Duration RecallPause(absl::Time now) const;
  // A recall has been ordered that follows no drain.
  void NoteRecall(absl::Time now);

  // `recall_unix_ms` is the latest recall that the worker had carried out at `sent_at`. Returns
  // whether it has now given wrong replies on both sides of one.
  bool NoteWrongReply(WorkerId worker, int64_t recall_unix_ms, absl::Time sent_at);

  // The audit of a reply sent at `sent_at` has taken a faulty worker out of service. Returns
  // whether that needs a recall: not if another audit has done so since.
  bool NoteOut(WorkerId worker, absl::Time sent_at, absl::Time now);

 private:
  absl::Duration pause_;
  absl::Time last_recall_ = absl::InfinitePast();
  absl::flat_hash_map<WorkerId, int64_t> recall_before_wrong_reply_;
  absl::flat_hash_map<WorkerId, absl::Time> out_at_;
  absl::Time last_out_ = absl::InfinitePast();
};

}  // namespace reprise
