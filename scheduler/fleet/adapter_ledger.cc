#include "scheduler/fleet/adapter_ledger.h"

#include <algorithm>

namespace reprise {

void AdapterLedger::Report(WorkerId worker, const v1::AdapterReport& report) {
  for (const v1::AdapterReport::Held& held : report.held()) ever_held_.insert(held.name());
  if (!report.takes_orders()) return;
  Debtor& reporter = debtors_[worker];
  for (const v1::AdapterOrder& order : report.orders()) {
    reporter.carried_out[order.name()] = order.unix_ns();
    v1::AdapterOrder& latest = latest_[order.name()];
    if (latest.unix_ns() >= order.unix_ns()) continue;
    latest = order;
    for (auto& [id, debtor] : debtors_) {
      debtor.may_lack = true;
      debtor.due_at = absl::InfinitePast();
    }
  }
}

int64_t AdapterLedger::Stamp(std::string_view name, absl::Time time_of_day) const {
  const v1::AdapterOrder* before = LatestOrder(name);
  return std::max(absl::ToUnixNanos(time_of_day), before == nullptr ? 1 : before->unix_ns() + 1);
}

const v1::AdapterOrder* AdapterLedger::LatestOrder(std::string_view name) const {
  const auto found = latest_.find(name);
  return found == latest_.end() ? nullptr : &found->second;
}

bool AdapterLedger::IsLoaded(std::string_view name) const {
  const v1::AdapterOrder* order = LatestOrder(name);
  return order != nullptr ? !order->path().empty() : ever_held_.contains(name);
}

std::vector<v1::AdapterOrder> AdapterLedger::TakeDue(WorkerId worker, absl::Time now) {
  const auto found = debtors_.find(worker);
  if (found == debtors_.end()) return {};
  Debtor& debtor = found->second;
  if (!debtor.may_lack || debtor.is_asked || now < debtor.due_at) return {};
  std::vector<v1::AdapterOrder> due;
  for (const auto& [name, order] : latest_) {
    if (debtor.carried_out[name] < order.unix_ns()) due.push_back(order);
  }
  debtor.may_lack = debtor.is_asked = !due.empty();
  return due;
}

void AdapterLedger::Answered(WorkerId worker, bool succeeded, absl::Time now) {
  const auto found = debtors_.find(worker);
  if (found == debtors_.end()) return;
  found->second.is_asked = false;
  if (!succeeded) found->second.due_at = now + kRetryDelay;
}

}  // namespace reprise
