#include "scheduler/tenants/buffer_budget.h"

#include "scheduler/tenants/retry_delay.h"

namespace reprise {
namespace {

// The number of shares bounds the small buffers.
size_t CountedBytes(size_t bytes) { return bytes > 1024 ? bytes : 0; }

Status NoRoomFor(size_t limit) {
  return RetrySoon(ResourceExhausted(
      "the tenant's uploads and unread answers are over the limit of {} bytes", limit));
}

}  // namespace

StatusOr<std::shared_ptr<BufferBudget::Share>> BufferBudget::Open(const std::string& tenant) {
  const absl::MutexLock lock(&mutex_);
  Use& use = used_[tenant];
  if (use.shares == kMaxShares) {
    return RetrySoon(ResourceExhausted("the tenant is at its limit of {} open calls", kMaxShares));
  }
  if (use.bytes > bytes_per_tenant_) return NoRoomFor(bytes_per_tenant_);
  ++use.shares;
  return std::shared_ptr<Share>(new Share(shared_from_this(), tenant));
}

BufferBudget::Share::~Share() {
  const absl::MutexLock lock(&budget_->mutex_);
  Use& use = budget_->used_[tenant_];
  use.bytes -= bytes_;
  if (--use.shares == 0) budget_->used_.erase(tenant_);
}

Status BufferBudget::Share::Resize(size_t bytes) {
  bytes = CountedBytes(bytes);
  const absl::MutexLock lock(&budget_->mutex_);
  Use& use = budget_->used_[tenant_];
  const size_t others = use.bytes - bytes_;
  if (bytes > bytes_ && others > 0 && others + bytes > budget_->bytes_per_tenant_) {
    return NoRoomFor(budget_->bytes_per_tenant_);
  }
  use.bytes = others + bytes;
  bytes_ = bytes;
  return OkStatus();
}

void BufferBudget::Share::ForceSize(size_t bytes) {
  const absl::MutexLock lock(&budget_->mutex_);
  Use& use = budget_->used_[tenant_];
  use.bytes -= std::exchange(bytes_, CountedBytes(bytes));
  use.bytes += bytes_;
}

}  // namespace reprise
