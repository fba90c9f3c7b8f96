#include "scheduler/receipts/receipt_backlog.h"

#include <algorithm>
#include <utility>

namespace reprise {

ReceiptBacklog::Outcome ReceiptBacklog::Add(const Owner& owner, std::string receipt) {
  const absl::MutexLock lock(&mutex_);
  Outcome outcome = {.ticket = ++last_ticket_};
  Lane& own = lanes_[owner.tenant];
  own.weight = owner.weight;
  own.bytes += receipt.size();
  bytes_ += receipt.size();
  own.receipts.emplace(last_ticket_, std::move(receipt));
  for (; bytes_ > most_bytes_; ++outcome.dropped) {
    const auto heaviest = std::ranges::max_element(lanes_, {}, [](const auto& entry) {
      return static_cast<double>(entry.second.bytes) / entry.second.weight;
    });
    const uint64_t newest = heaviest->second.receipts.rbegin()->first;
    if (newest == outcome.ticket) outcome.ticket.reset();
    Remove(heaviest->first, newest);
  }
  return outcome;
}

std::optional<std::string> ReceiptBacklog::Take(TenantTag tenant, uint64_t ticket) {
  const absl::MutexLock lock(&mutex_);
  return Remove(tenant, ticket);
}

std::optional<std::string> ReceiptBacklog::Remove(TenantTag tenant, uint64_t ticket) {
  const auto found = lanes_.find(tenant);
  if (found == lanes_.end()) return std::nullopt;
  Lane& lane = found->second;
  auto entry = lane.receipts.extract(ticket);
  if (entry.empty()) return std::nullopt;
  lane.bytes -= entry.mapped().size();
  bytes_ -= entry.mapped().size();
  if (lane.receipts.empty()) lanes_.erase(found);
  return std::move(entry.mapped());
}

}  // namespace reprise
