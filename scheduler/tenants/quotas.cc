#include "scheduler/tenants/quotas.h"

#include <algorithm>
#include <vector>

#include "scheduler/tenants/retry_delay.h"

namespace reprise {
namespace {

// Few enough for many replies to run within a small quota, and enough to make pauses rare.
constexpr int64_t kGrantTokens = 256;

// Nobody knows when a request will end, so the default delay is a guess.
Status AtLimit(const Tenant& tenant, std::string_view limit,
               absl::Duration delay = absl::Seconds(1)) {
  return WithRetryDelay(ResourceExhausted("tenant \"{}\" is at its limit of {}; retry in {}",
                                          tenant.name, limit, absl::FormatDuration(delay)),
                        delay);
}

Status QueueIsFull(const Tenant& tenant, size_t most_bytes) {
  return AtLimit(tenant, fmt::format("{} bytes of queued requests", most_bytes));
}

}  // namespace

int64_t Quotas::Remainder::Grant() const {
  return is_certain ? most_tokens : std::min(most_tokens, kGrantTokens);
}

void Quotas::Account::Leak(absl::Time now) {
  if (!tenant.tokens_per_minute || now <= leaked_at) return;
  const double leaked =
      absl::ToDoubleMinutes(now - leaked_at) * static_cast<double>(*tenant.tokens_per_minute);
  tokens_spent = std::max(0.0, tokens_spent - leaked);
  leaked_at = now;
}

bool Quotas::Account::HasTokens() const {
  return !tenant.tokens_per_minute ||
         tokens_spent < static_cast<double>(*tenant.tokens_per_minute - tokens_granted);
}

bool Quotas::Account::HasTokensForNewReply() const {
  return !tenant.tokens_per_minute || (HasTokens() && paused.empty());
}

StatusOr<std::unique_ptr<Quotas::Pass>> Quotas::Admit(const Tenant& tenant, size_t bytes,
                                                      absl::Time now, const Siblings& siblings) {
  absl::MutexLock lock(&mutex_);
  Account& account = accounts_[tenant.name];
  account.tenant = tenant;
  account.Leak(now);
  RETURN_IF_ERROR(Check(account, bytes, siblings));
  ++account.open;
  ++account.queued;
  account.queued_bytes += bytes;
  return std::unique_ptr<Pass>(
      new Pass(*this, account, bytes, /*metered=*/tenant.tokens_per_minute.has_value()));
}

Status Quotas::CheckRate(const Account& account) {
  const Tenant& tenant = account.tenant;
  if (account.HasTokensForNewReply()) return OkStatus();
  const std::string limit = fmt::format("{} tokens a minute", *tenant.tokens_per_minute);
  const auto rate = static_cast<double>(*tenant.tokens_per_minute);
  if (account.tokens_spent < rate) return AtLimit(tenant, limit);  // Grants may come back unspent.
  const absl::Duration delay = absl::Minutes((account.tokens_spent + 1 - rate) / rate);
  return AtLimit(tenant, limit, absl::Ceil(delay, absl::Milliseconds(1)));
}

Status Quotas::Check(const Account& account, size_t bytes, const Siblings& siblings) const {
  const Tenant& tenant = account.tenant;
  if (!siblings.is_later) RETURN_IF_ERROR(CheckRate(account));
  if (tenant.max_concurrent && account.open + siblings.to_follow >= *tenant.max_concurrent) {
    return AtLimit(tenant, fmt::format("{} requests at once", *tenant.max_concurrent));
  }
  if (const int most = tenant.max_queued.value_or(max_queued_); account.queued >= most) {
    return AtLimit(tenant, fmt::format("{} queued requests", most));
  }
  if (account.queued > 0 && account.queued_bytes + bytes > max_queued_bytes_) {
    return QueueIsFull(tenant, max_queued_bytes_);
  }
  return OkStatus();
}

bool Quotas::Withdraw(const Ticket& ticket) {
  absl::ReleasableMutexLock lock(&mutex_);
  const auto paused = ticket.first->paused.extract(ticket.second);
  lock.Release();  // Its callback may own the pass.
  return !paused.empty();
}

void Quotas::Tick(absl::Time now) {
  std::vector<std::function<void()>> due;
  {
    absl::MutexLock lock(&mutex_);
    for (Account* account : pausing_) {
      account->Leak(now);
      while (!account->paused.empty() && account->HasTokens()) {
        Paused first = std::move(account->paused.extract(account->paused.begin()).mapped());
        first.pass->TakeGrant(first.reply);
        due.push_back(std::move(first.resume));
      }
    }
    std::erase_if(pausing_, [](const Account* account) { return account->paused.empty(); });
  }
  for (const auto& resume : due) resume();
}

Quotas::Pass::~Pass() {
  LeaveQueue();
  absl::MutexLock lock(&quotas_.mutex_);
  StopRunning();
  --account_.open;
}

Status Quotas::Pass::Grow(size_t bytes) {
  absl::MutexLock lock(&quotas_.mutex_);
  if (account_.queued > 1 && account_.queued_bytes + bytes > quotas_.max_queued_bytes_) {
    return QueueIsFull(account_.tenant, quotas_.max_queued_bytes_);
  }
  account_.queued_bytes += bytes;
  bytes_ += bytes;
  return OkStatus();
}

void Quotas::Pass::LeaveQueue() {
  if (!std::exchange(queued_, false)) return;
  absl::MutexLock lock(&quotas_.mutex_);
  --account_.queued;
  account_.queued_bytes -= bytes_;
}

void Quotas::Pass::TakeGrant(const Remainder& reply) {
  if (!std::exchange(running_, true)) ++account_.running;
  account_.tokens_spent += static_cast<double>(std::exchange(uncounted_prompt_, 0));
  granted_ = reply.Grant();
  account_.tokens_granted += granted_;
}

void Quotas::Pass::StopRunning() {
  if (std::exchange(running_, false)) --account_.running;
  account_.tokens_granted -= std::exchange(granted_, 0);
}

Status Quotas::Pass::Begin(int64_t prompt_tokens, const Remainder& reply) {
  if (!metered_) return OkStatus();
  absl::MutexLock lock(&quotas_.mutex_);
  RETURN_IF_ERROR(CheckRate(account_));
  uncounted_prompt_ = prompt_tokens;
  TakeGrant(reply);
  return OkStatus();
}

bool Quotas::Pass::Follow(int64_t prompt_tokens, const Remainder& reply) {
  if (!metered_) return true;
  absl::MutexLock lock(&quotas_.mutex_);
  uncounted_prompt_ = prompt_tokens;
  if (!account_.HasTokensForNewReply()) return false;
  TakeGrant(reply);
  return true;
}

bool Quotas::Pass::Spend(int64_t tokens, const Remainder& reply, absl::Time now) {
  if (!metered_) return true;
  absl::MutexLock lock(&quotas_.mutex_);
  account_.Leak(now);
  account_.tokens_spent += static_cast<double>(tokens);
  const int64_t covered = std::min(tokens, granted_);
  granted_ -= covered;
  account_.tokens_granted -= covered;
  if (granted_ > 0 || reply.most_tokens == 0) return true;
  if (account_.running > 1 && !account_.HasTokens()) {
    StopRunning();
    return false;
  }
  TakeGrant(reply);
  return true;
}

Quotas::Ticket Quotas::Pass::Pause(const Remainder& reply, std::function<void()> resume) {
  absl::MutexLock lock(&quotas_.mutex_);
  account_.paused.emplace(++quotas_.pauses_, Paused{this, reply, std::move(resume)});
  quotas_.pausing_.insert(&account_);
  return {&account_, quotas_.pauses_};
}

}  // namespace reprise
