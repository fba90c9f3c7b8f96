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
  requests.Leak(now);
  tokens.Leak(now);
}

bool Quotas::Account::HasTokens(int64_t granted_elsewhere) const {
  return !tenant.tokens_per_minute ||
         tokens.room() > static_cast<double>(here.tokens_granted + granted_elsewhere);
}

bool Quotas::Account::HasTokensForNewReply(int64_t granted_elsewhere) const {
  return !tenant.tokens_per_minute || (HasTokens(granted_elsewhere) && paused.empty());
}

bool Quotas::Account::HasQuota() const {
  return tenant.max_concurrent || tenant.max_queued || tenant.requests_per_minute ||
         tenant.tokens_per_minute;
}

Quotas::Account& Quotas::AccountOf(const Tenant& tenant, absl::Time now) {
  Account& account = accounts_[tenant.name];
  account.tenant = tenant;
  account.requests.SetQuota(tenant.requests_per_minute);
  account.tokens.SetQuota(tenant.tokens_per_minute);
  account.Leak(now);
  return account;
}

void Quotas::NoteNews(const Account& account) {
  if (!account.HasQuota()) return;
  to_report_.insert(account.tenant.name);
  has_news_ = true;
}

void Quotas::WhenCurrent(const Tenant& tenant, absl::Time now, const Siblings& siblings,
                         std::function<void()> admit) {
  constexpr absl::Duration kLongestDoubt = absl::Milliseconds(250);
  absl::ReleasableMutexLock lock(&mutex_);
  Account& account = AccountOf(tenant, now);
  // No more can get in than others have let go, and no quota counts the memory of those that wait.
  if (std::ssize(account.deferred) < account.elsewhere.open && IsInDoubt(account, siblings)) {
    account.deferred.push_back({siblings, now + kLongestDoubt, std::move(admit)});
    waiting_.insert(&account);
    return;
  }
  lock.Release();
  admit();
}

bool Quotas::IsInDoubt(const Account& account, const Siblings& siblings) const {
  return !Check(account, account.elsewhere, siblings).ok() && Check(account, {}, siblings).ok();
}

StatusOr<std::unique_ptr<Quotas::Pass>> Quotas::Admit(const Tenant& tenant, size_t bytes,
                                                      absl::Time now, const Siblings& siblings) {
  absl::MutexLock lock(&mutex_);
  Account& account = AccountOf(tenant, now);
  // A call is admitted whole, by its first choice.
  RETURN_IF_ERROR(Check(account, siblings.is_later ? Held() : account.elsewhere, siblings));
  if (account.here.queued > 0 && account.queued_bytes + bytes > max_queued_bytes_) {
    return QueueIsFull(tenant, max_queued_bytes_);
  }
  if (!siblings.is_later) account.requests.Spend(1);
  ++account.here.open;
  ++account.here.queued;
  account.queued_bytes += bytes;
  NoteNews(account);
  return std::unique_ptr<Pass>(
      new Pass(*this, account, bytes, /*metered=*/tenant.tokens_per_minute.has_value()));
}

Status Quotas::CheckRate(const Account& account, int64_t granted_elsewhere) {
  const Tenant& tenant = account.tenant;
  if (account.HasTokensForNewReply(granted_elsewhere)) return OkStatus();
  const std::string limit = fmt::format("{} tokens a minute", *tenant.tokens_per_minute);
  if (account.tokens.room() > 0) return AtLimit(tenant, limit);  // Grants may come back unspent.
  return AtLimit(tenant, limit, account.tokens.TimeToLeak(1 - account.tokens.room()));
}

Status Quotas::Check(const Account& account, const Held& elsewhere,
                     const Siblings& siblings) const {
  const Tenant& tenant = account.tenant;
  if (!siblings.is_later) {
    if (tenant.requests_per_minute && account.requests.room() < 1) {
      return AtLimit(tenant, fmt::format("{} requests a minute", *tenant.requests_per_minute),
                     account.requests.TimeToLeak(1 - account.requests.room()));
    }
    RETURN_IF_ERROR(CheckRate(account, elsewhere.tokens_granted));
  }
  const int open = account.here.open + elsewhere.open;
  if (tenant.max_concurrent && open + siblings.to_follow >= *tenant.max_concurrent) {
    return AtLimit(tenant, fmt::format("{} requests at once", *tenant.max_concurrent));
  }
  // The flag guards this scheduler's memory, and the tenant's own limit is a quota.
  const int queued = account.here.queued + (tenant.max_queued ? elsewhere.queued : 0);
  if (const int most = tenant.max_queued.value_or(max_queued_); queued >= most) {
    return AtLimit(tenant, fmt::format("{} queued requests", most));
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
    ForgetSilentPeers(now);
    for (Account* account : waiting_) {
      account->Leak(now);
      while (!account->paused.empty() && account->HasTokens(account->elsewhere.tokens_granted)) {
        Paused first = std::move(account->paused.extract(account->paused.begin()).mapped());
        first.pass->TakeGrant(first.reply);
        due.push_back(std::move(first.resume));
      }
      for (Deferred& request : std::exchange(account->deferred, {})) {
        if (now < request.until && IsInDoubt(*account, request.siblings)) {
          account->deferred.push_back(std::move(request));
        } else {
          due.push_back(std::move(request.admit));
        }
      }
    }
    std::erase_if(waiting_, [](const Account* account) {
      return account->paused.empty() && account->deferred.empty();
    });
  }
  for (const auto& resume : due) resume();
}

Quotas::Pass::~Pass() {
  LeaveQueue();
  absl::MutexLock lock(&quotas_.mutex_);
  StopRunning();
  --account_.here.open;
  quotas_.NoteNews(account_);
}

Status Quotas::Pass::Grow(size_t bytes) {
  absl::MutexLock lock(&quotas_.mutex_);
  if (account_.here.queued > 1 && account_.queued_bytes + bytes > quotas_.max_queued_bytes_) {
    return QueueIsFull(account_.tenant, quotas_.max_queued_bytes_);
  }
  account_.queued_bytes += bytes;
  bytes_ += bytes;
  return OkStatus();
}

void Quotas::Pass::LeaveQueue() {
  if (!std::exchange(queued_, false)) return;
  absl::MutexLock lock(&quotas_.mutex_);
  --account_.here.queued;
  account_.queued_bytes -= bytes_;
  quotas_.NoteNews(account_);
}

void Quotas::Pass::TakeGrant(const Remainder& reply) {
  if (!std::exchange(running_, true)) ++account_.running;
  account_.tokens.Spend(std::exchange(uncounted_prompt_, 0));
  granted_ = reply.Grant();
  account_.here.tokens_granted += granted_;
}

void Quotas::Pass::StopRunning() {
  if (std::exchange(running_, false)) --account_.running;
  account_.here.tokens_granted -= std::exchange(granted_, 0);
}

Status Quotas::Pass::Begin(int64_t prompt_tokens, const Remainder& reply) {
  if (!metered_) return OkStatus();
  absl::MutexLock lock(&quotas_.mutex_);
  RETURN_IF_ERROR(CheckRate(account_, account_.elsewhere.tokens_granted));
  uncounted_prompt_ = prompt_tokens;
  TakeGrant(reply);
  return OkStatus();
}

bool Quotas::Pass::Follow(int64_t prompt_tokens, const Remainder& reply) {
  if (!metered_) return true;
  absl::MutexLock lock(&quotas_.mutex_);
  uncounted_prompt_ = prompt_tokens;
  if (!account_.HasTokensForNewReply(account_.elsewhere.tokens_granted)) return false;
  TakeGrant(reply);
  return true;
}

bool Quotas::Pass::Spend(int64_t tokens, const Remainder& reply, absl::Time now) {
  if (!metered_) return true;
  absl::MutexLock lock(&quotas_.mutex_);
  account_.Leak(now);
  account_.tokens.Spend(tokens);
  const int64_t covered = std::min(tokens, granted_);
  granted_ -= covered;
  account_.here.tokens_granted -= covered;
  if (granted_ > 0 || reply.most_tokens == 0) return true;
  if (account_.running > 1 && !account_.HasTokens(account_.elsewhere.tokens_granted)) {
    StopRunning();
    return false;
  }
  TakeGrant(reply);
  return true;
}

Quotas::Ticket Quotas::Pass::Pause(const Remainder& reply, std::function<void()> resume) {
  absl::MutexLock lock(&quotas_.mutex_);
  account_.paused.emplace(++quotas_.pauses_, Paused{this, reply, std::move(resume)});
  quotas_.waiting_.insert(&account_);
  return {&account_, quotas_.pauses_};
}

}  // namespace reprise
