#include "scheduler/tenants/quotas.h"

#include <algorithm>

#include "scheduler/tenants/retry_delay.h"

namespace reprise {
namespace {

// Nobody knows when a request will end, so the default delay is a guess.
Status AtLimit(const Tenant& tenant, std::string_view limit,
               absl::Duration delay = absl::Seconds(1)) {
  return WithRetryDelay(ResourceExhausted("tenant \"{}\" is at its limit of {}; retry in {}",
                                          tenant.name, limit, absl::FormatDuration(delay)),
                        delay);
}

}  // namespace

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
  return std::unique_ptr<Pass>(new Pass(*this, account, bytes, tenant));
}

Status Quotas::CheckRate(const Tenant& tenant, const Account& account) {
  const auto rate = static_cast<double>(tenant.tokens_per_minute.value_or(0));
  if (rate == 0 || account.tokens_spent < rate) return OkStatus();
  const absl::Duration delay = absl::Minutes((account.tokens_spent + 1 - rate) / rate);
  return AtLimit(tenant, fmt::format("{} tokens a minute", *tenant.tokens_per_minute),
                 absl::Ceil(delay, absl::Milliseconds(1)));
}

Status Quotas::Check(const Tenant& tenant, const Account& account, size_t bytes) const {
  RETURN_IF_ERROR(CheckRate(tenant, account));
  if (tenant.max_concurrent && account.open >= *tenant.max_concurrent) {
    return AtLimit(tenant, fmt::format("{} requests at once", *tenant.max_concurrent));
  }
  if (const int most = tenant.max_queued.value_or(max_queued_); account.queued >= most) {
    return AtLimit(tenant, fmt::format("{} queued requests", most));
  }
  if (account.queued > 0 && account.queued_bytes + bytes > max_queued_bytes_) {
    return AtLimit(tenant, fmt::format("{} bytes of queued requests", max_queued_bytes_));
  }
  return OkStatus();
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

Status Quotas::Pass::SpendOnPrompt(int64_t tokens) {
  if (!tenant_.tokens_per_minute) return OkStatus();
  absl::MutexLock lock(&quotas_.mutex_);
  RETURN_IF_ERROR(CheckRate(tenant_, account_));
  account_.tokens_spent += static_cast<double>(tokens);
  return OkStatus();
}

void Quotas::Pass::Spend(int64_t tokens) {
  if (!tenant_.tokens_per_minute) return;
  absl::MutexLock lock(&quotas_.mutex_);
  account_.tokens_spent += static_cast<double>(tokens);
}

}  // namespace reprise
