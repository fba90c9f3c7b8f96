#include "scheduler/fleet/adapter_ledger.h"

#include <algorithm>

namespace reprise {

void AdapterLedger::Report(WorkerId worker, const v1::AdapterReport& report) {
  Debtor& reporter = debtors_[worker];
  reporter.takes_orders = report.takes_orders();
  for (const v1::AdapterOrder& order : report.orders()) {
    reporter.carried_out[order.name()] = order.unix_ns();
    v1::AdapterOrder& latest = latest_[order.name()];
    if (latest.unix_ns() >= order.unix_ns()) continue;
    // Unloading alone frees no name: --adapters may bring the same adapter back after a restart.
    const bool was_unloaded = latest.unix_ns() > 0 && latest.path().empty();
    if (was_unloaded && !order.path().empty()) private_.erase(order.name());
    latest = order;
    ReviewDebts();
  }
  reporter.unmarked.clear();
  for (const v1::AdapterReport::Held& held : report.held()) {
    const std::string& name = held.name();
    ever_held_.insert(name);
    if (!held.is_private()) reporter.unmarked.push_back(name);
    if ((held.is_private() || listed_.contains(name)) && IsLoaded(name)) MakePrivate(name);
  }
  reporter.may_lack = true;
}

void AdapterLedger::SetListed(const AdapterNames& names) {
  listed_ = names;
  for (const std::string& name : names) {
    if (IsLoaded(name)) MakePrivate(name);
  }
}

void AdapterLedger::KeepPrivate(const AdapterNames& names) {
  for (const std::string& name : names) MakePrivate(name);
}

void AdapterLedger::MakePrivate(const std::string& name) {
  if (private_.insert(name).second) ReviewDebts();
}

void AdapterLedger::ReviewDebts() {
  for (auto& [id, debtor] : debtors_) {
    debtor.may_lack = true;
    debtor.due_at = absl::InfinitePast();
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

std::optional<v1::OrderAdaptersRequest> AdapterLedger::TakeDue(WorkerId worker, absl::Time now) {
  const auto found = debtors_.find(worker);
  if (found == debtors_.end()) return std::nullopt;
  Debtor& debtor = found->second;
  if (!debtor.may_lack || debtor.is_asked || now < debtor.due_at) return std::nullopt;
  v1::OrderAdaptersRequest due;
  for (const auto& [name, order] : latest_) {
    if (!debtor.takes_orders || debtor.carried_out[name] >= order.unix_ns()) continue;
    *due.add_orders() = order;
    if (IsPrivate(name)) due.add_private_names(name);
  }
  for (const std::string& name : debtor.unmarked) {
    if (IsPrivate(name)) due.add_private_names(name);
  }
  debtor.may_lack = debtor.is_asked = due.orders_size() + due.private_names_size() > 0;
  return debtor.is_asked ? std::optional(std::move(due)) : std::nullopt;
}

void AdapterLedger::Answered(WorkerId worker, bool succeeded, absl::Time now) {
  const auto found = debtors_.find(worker);
  if (found == debtors_.end()) return;
  found->second.is_asked = false;
  if (!succeeded) found->second.due_at = now + kRetryDelay;
}

}  // namespace reprise
