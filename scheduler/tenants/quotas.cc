#include "scheduler/tenants/quotas.h"

#include <algorithm>

#include "scheduler/tenants/retry_delay.h"

namespace reprise {

StatusOr<std::unique_ptr<Quotas::Pass>> Quotas::Admit(const Tenant& tenant, size_t bytes,
                                                      absl::Time now) {
  absl::MutexLock lock(&mutex_);
  Account& account = accounts_[tenant.name];
  if (tenant.tokens_per_minute && now > account.leaked_at) {
    const double leaked = absl::ToDoubleMinutes(now - account.leaked_at) *
                          static_cast<double>(*tenant.tokens_per_minute);
    account.tokens_spent = std::max(0.0, account.tokens_spent - leaked);
    account.leaked_at = now;
  }
  RETURN_IF_ERROR(Check(tenant, account, bytes));
  ++account.open;
  ++account.queued;
  account.queued_bytes += bytes;
  return std::unique_ptr<Pass>(
      new Pass(*this, account, bytes, tenant.tokens_per_minute.has_value()));
}

Status Quotas::Check(const Tenant& tenant, const Account& account, size_t bytes) const {
  // Nobody knows when a request will end, so for a count this is a guess.
  absl::Duration delay = absl::Seconds(1);
  std::string limit;
  const auto rate = static_cast<double>(tenant.tokens_per_minute.value_or(0));
  const int max_queued = tenant.max_queued.value_or(max_queued_);
  if (rate > 0 && account.tokens_spent >= rate) {
    limit = fmt::format("{} tokens a minute", *tenant.tokens_per_minute);
    delay =
        absl::Ceil(absl::Minutes((account.tokens_spent + 1 - rate) / rate), absl::Milliseconds(1));
  } else if (tenant.max_concurrent && account.open >= *tenant.max_concurrent) {
    limit = fmt::format("{} requests at once", *tenant.max_concurrent);
  } else if (account.queued >= max_queued) {
    limit = fmt::format("{} queued requests", max_queued);
  } else if (account.queued > 0 && account.queued_bytes + bytes > max_queued_bytes_) {
    limit = fmt::format("{} bytes of queued requests", max_queued_bytes_);
  } else {
    return OkStatus();
  }
  return WithRetryDelay(ResourceExhausted("tenant \"{}\" is at its limit of {}; retry in {}",
                                          tenant.name, limit, absl::FormatDuration(delay)),
                        delay);
}

Quotas::Pass::~Pass() {
  LeaveQueue();
  absl::MutexLock lock(&quotas_.mutex_);
  --account_.open;
}

void Quotas::Pass::LeaveQueue() {
  if (!std::exchange(queued_, false)) return;
  absl::MutexLock lock(&quotas_.mutex_);
  --account_.queued;
  account_.queued_bytes -= bytes_;
}

void Quotas::Pass::Spend(int64_t tokens) {
  if (!metered_) return;
  absl::MutexLock lock(&quotas_.mutex_);
  account_.tokens_spent += static_cast<double>(tokens);
}

}  // namespace reprise
