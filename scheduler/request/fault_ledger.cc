#include "scheduler/request/fault_ledger.h"

#include <algorithm>

namespace reprise {
namespace {

constexpr absl::Duration kFirstRecallPause = absl::Minutes(10);
constexpr absl::Duration kLongestRecallPause = absl::Hours(24);
constexpr absl::Duration kTimeToForgetRecalls = absl::Hours(7 * 24);

}  // namespace

absl::Duration FaultLedger::RecallPause(absl::Time now) const {
  return now - last_recall_ < kTimeToForgetRecalls ? pause_ : kFirstRecallPause;
}

void FaultLedger::NoteRecall(absl::Time now) {
  const bool is_repeated = now - last_recall_ < kTimeToForgetRecalls;
  pause_ = is_repeated ? std::min(2 * pause_, kLongestRecallPause) : kFirstRecallPause;
  last_recall_ = now;
}

bool FaultLedger::NoteWrongReply(WorkerId worker, int64_t recall_unix_ms, absl::Time sent_at) {
  if (sent_at < last_out_) return false;
  const auto first = recall_before_wrong_reply_.try_emplace(worker, recall_unix_ms).first;
  return first->second != recall_unix_ms;
}

bool FaultLedger::NoteOut(WorkerId worker, absl::Time sent_at, absl::Time now) {
  // If it had a part in a later reply, it has been back in service.
  const auto before = out_at_.find(worker);
  if (before != out_at_.end() && before->second > sent_at) return false;
  out_at_[worker] = last_out_ = now;
  // Its KV may explain every wrong reply so far.
  recall_before_wrong_reply_.clear();
  return true;
}

}  // namespace reprise
