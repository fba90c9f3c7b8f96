#include "worker/cache/tiers/copy_lane.h"

#include <utility>

namespace reprise {
namespace {

constexpr size_t kBatchPages = 16;
// Enough to keep the bus busy through a long step, and few enough to be quick to start.
constexpr size_t kMaxStartedPages = 128;

}  // namespace

void CopyLane::Add(int32_t page, int table, HostTier::Pin slot, Done done) {
  copies_.push_back({page, table, std::move(slot), std::move(done)});
}

Status CopyLane::Pump(absl::Time now) {
  if (idle()) return OkStatus();
  if (started_ == 0) timed_until_ = now;
  while (started_ < copies_.size() && started_ < kMaxStartedPages) {
    std::vector<PageCopy> batch;
    for (; started_ < copies_.size() && batch.size() < kBatchPages; ++started_) {
      const Copy& copy = copies_[started_];
      batch.push_back({copy.page, copy.slot->image.data(), copy.table});
    }
    RETURN_IF_ERROR(mover_.Start(direction_, batch));
    batch_sizes_.push_back(batch.size());
  }

  ASSIGN_OR_RETURN(const int64_t finished, mover_.CountFinished(direction_));
  for (; finished_batches_ < finished; ++finished_batches_, batch_sizes_.pop_front()) {
    copy_time_.Note(now - std::exchange(timed_until_, now), batch_sizes_.front());
    for (size_t i = 0; i < batch_sizes_.front(); ++i, --started_, copies_.pop_front()) {
      const Copy& copy = copies_.front();
      copy.done(copy.page, *copy.slot);
    }
  }
  return OkStatus();
}

}  // namespace reprise
