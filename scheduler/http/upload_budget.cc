#include "scheduler/http/upload_budget.h"

#include "scheduler/tenants/retry_delay.h"

namespace reprise::http {

UploadBudget::Share::~Share() {
  const absl::MutexLock lock(&budget_->mutex_);
  size_t& used = budget_->used_[tenant_];
  used -= bytes_;
  if (used == 0) budget_->used_.erase(tenant_);
}

Status UploadBudget::Share::GrowTo(size_t bytes) {
  const absl::MutexLock lock(&budget_->mutex_);
  size_t& used = budget_->used_[tenant_];
  if (used - bytes_ + bytes > budget_->bytes_per_tenant_) {
    return WithRetryDelay(ResourceExhausted("the tenant's uploads are over the limit of {} bytes",
                                            budget_->bytes_per_tenant_),
                          absl::Seconds(1));
  }
  used += bytes - std::exchange(bytes_, bytes);
  return OkStatus();
}

}  // namespace reprise::http
