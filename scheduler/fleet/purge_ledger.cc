#include "scheduler/fleet/purge_ledger.h"

#include <algorithm>

namespace reprise {

void PurgeLedger::Track(WorkerId worker) {
  Debt& debt = debts_[worker];
  debt.missed = latest_;
  debt.was_away = !latest_.empty();
}

int64_t PurgeLedger::Order(TenantTag tenant, int64_t unix_ms, absl::Time now) {
  const int64_t stamp = std::max(unix_ms, latest_[tenant] + 1);
  Learn(tenant, stamp, /*is_old=*/false, now);
  return stamp;
}

void PurgeLedger::Report(WorkerId worker, TenantTag tenant, int64_t unix_ms, bool is_old,
                         absl::Time now) {
  Learn(tenant, unix_ms, is_old, now);
  if (const auto found = debts_.find(worker); found != debts_.end()) {
    Settle(found->second, tenant, unix_ms);
  }
}

void PurgeLedger::Learn(TenantTag tenant, int64_t unix_ms, bool is_old, absl::Time now) {
  if (latest_[tenant] >= unix_ms) return;
  latest_[tenant] = unix_ms;
  for (auto& [worker, debt] : debts_) {
    if (debt.missed.empty()) debt.due_at = is_old ? now : now + kBroadcastTime;
    debt.missed[tenant] = unix_ms;
    debt.was_away = debt.was_away || is_old;
  }
}

void PurgeLedger::Settle(Debt& debt, TenantTag tenant, int64_t unix_ms) {
  const auto found = debt.missed.find(tenant);
  if (found != debt.missed.end() && found->second <= unix_ms) debt.missed.erase(found);
  if (debt.missed.empty()) debt.was_away = false;
}

bool PurgeLedger::IsBehind(WorkerId worker) const {
  const auto found = debts_.find(worker);
  return found != debts_.end() && found->second.was_away;
}

PurgeLedger::Purges PurgeLedger::TakeDue(WorkerId worker, absl::Time now) {
  const auto found = debts_.find(worker);
  if (found == debts_.end() || found->second.is_asked || now < found->second.due_at) return {};
  found->second.is_asked = !found->second.missed.empty();
  return found->second.missed;
}

void PurgeLedger::Answered(WorkerId worker, const Purges& sent, const Status& answer,
                           absl::Time now) {
  const auto found = debts_.find(worker);
  if (found == debts_.end()) return;
  Debt& debt = found->second;
  debt.is_asked = false;
  if (answer.ok()) {
    for (const auto& [tenant, unix_ms] : sent) Settle(debt, tenant, unix_ms);
    return;
  }
  debt.due_at = now + kRetryDelay;
  if (absl::IsFailedPrecondition(answer)) debt.was_away = false;
}

}  // namespace reprise
