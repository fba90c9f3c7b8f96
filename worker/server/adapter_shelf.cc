#include "worker/server/adapter_shelf.h"

#include <algorithm>
#include <utility>

#include "common/base/log.h"

namespace reprise {

AdapterShelf::AdapterShelf(const AdapterSupply& supply, const WorkerFacts& worker,
                           Listener on_change)
    : supply_(supply), worker_(worker), on_change_(std::move(on_change)) {
  for (const auto& [name, adapter] : supply.given()) held_[name].current = adapter;
  on_change_(Report());
}

StatusOr<std::shared_ptr<const Adapter>> AdapterShelf::Find(const std::string& hash) const {
  if (hash.empty()) return nullptr;
  const absl::MutexLock lock(&mutex_);
  for (const auto& [name, versions] : held_) {
    if (versions.current->hash == hash) return versions.current;
    if (versions.replaced != nullptr && versions.replaced->hash == hash) return versions.replaced;
  }
  return FailedPrecondition("it does not hold the request's version of the adapter");
}

void AdapterShelf::CarryOut(v1::OrderAdaptersRequest request,
                            std::function<void(StatusOr<v1::AdapterReport>)> done) {
  if (!supply_.has_root() && !request.orders().empty()) {
    return done(FailedPrecondition("it has no --adapter-root"));
  }
  reader_.Post([this, request = std::move(request), done = std::move(done)] {
    for (const std::string& name : request.private_names()) MarkPrivate(name);
    Status first_failure;
    for (const v1::AdapterOrder& order : request.orders()) {
      const Status status =
          CarryOut(order, std::ranges::count(request.private_names(), order.name()) > 0);
      if (!status.ok()) {
        LogWarning("an adapter was not loaded", {{"adapter", order.name()}, {"error", status}});
      }
      first_failure.Update(status);
    }
    done(first_failure.ok() ? StatusOr<v1::AdapterReport>(Report()) : first_failure);
  });
}

void AdapterShelf::MarkPrivate(const std::string& name) {
  {
    const absl::MutexLock lock(&mutex_);
    const auto found = held_.find(name);
    if (found == held_.end() || std::exchange(found->second.is_private, true)) return;
    ++changes_;
  }
  on_change_(Report());
}

// Only the reader's thread changes anything, so the order is still the latest once it is read.
Status AdapterShelf::CarryOut(v1::AdapterOrder order, bool is_private) {
  if (const absl::MutexLock lock(&mutex_);
      orders_.contains(order.name()) && orders_[order.name()].unix_ns() >= order.unix_ns()) {
    return OkStatus();
  }
  std::shared_ptr<const Adapter> adapter;
  if (!order.path().empty() && order.model() == worker_.model_name) {
    ASSIGN_OR_RETURN(adapter, Read(order));
    order.set_hash(adapter->hash);
    LogInfo("loaded an adapter", {{"adapter", order.name()}, {"hash", adapter->hash}});
  }
  {
    const absl::MutexLock lock(&mutex_);
    Versions& versions = held_[order.name()];
    versions.is_private |= is_private;
    if (adapter == nullptr) {
      held_.erase(order.name());
    } else if (versions.current == nullptr || versions.current->hash != adapter->hash) {
      versions.replaced = std::exchange(versions.current, std::move(adapter));
    }
    orders_[order.name()] = order;
    ++changes_;
  }
  on_change_(Report());
  return OkStatus();
}

StatusOr<std::shared_ptr<const Adapter>> AdapterShelf::Read(const v1::AdapterOrder& order) const {
  RETURN_IF_ERROR(CheckAdapterName(order.name(), worker_.model_name, worker_.aliases));
  if (order.path().find('\0') != std::string::npos) return InvalidArgument("the path has a NUL");
  StatusOr<std::shared_ptr<const Adapter>> adapter = supply_.ReadUnderRoot(order.path());
  RETURN_IF_ERROR(WithContext(adapter.status(), order.path()));
  RETURN_IF_ERROR((*adapter)->CheckFits(worker_.engine.adapter_bytes));
  if (order.hash().empty() || order.hash() == (*adapter)->hash) return adapter;
  return FailedPrecondition("{} is not what the other workers loaded from there: load it again",
                            order.path());
}

v1::AdapterReport AdapterShelf::Report() const {
  v1::AdapterReport report;
  const absl::MutexLock lock(&mutex_);
  report.set_changes(changes_);
  report.set_takes_orders(supply_.has_root());
  for (const auto& [name, versions] : held_) {
    v1::AdapterReport::Held& held = *report.add_held();
    held.set_name(name);
    held.set_is_private(versions.is_private);
    held.set_hash(versions.current->hash);
    if (versions.replaced != nullptr) held.set_replaced_hash(versions.replaced->hash);
  }
  for (const auto& [name, order] : orders_) *report.add_orders() = order;
  return report;
}

}  // namespace reprise
