#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "scheduler/tenants/tenant.h"

namespace reprise {

// Start-time fair queueing. Each tenant has a clock that advances by the cost of what it is given,
// over its weight, and the tenant whose clock is furthest behind goes next. A tenant that was idle
// starts from the present: it saves up nothing, and waits for at most one item of each other
// tenant. Within a tenant, a higher priority goes first, and then the order of arrival. Not
// thread-safe.
template <typename Item>
class FairQueue {
 public:
  struct Position {
    std::string tenant;
    std::pair<int64_t, uint64_t> order;  // (-priority, arrival)
  };

  Position Push(const Tenant& tenant, int64_t priority, Item item) {
    Lane& lane = lanes_[tenant.name];
    lane.weight = tenant.weight;
    if (lane.items.empty()) {
      lane.clock = std::max(lane.clock, now_);
      waiting_.emplace(lane.clock, tenant.name);
    }
    Position position = {.tenant = tenant.name, .order = {-priority, arrivals_++}};
    lane.items.emplace(position.order, std::move(item));
    ++size_;
    return position;
  }

  // Empty if the item has been taken already.
  std::optional<Item> Remove(const Position& position) {
    Lane& lane = lanes_[position.tenant];
    auto node = lane.items.extract(position.order);
    if (node.empty()) return std::nullopt;
    if (lane.items.empty()) waiting_.erase({lane.clock, position.tenant});
    --size_;
    return std::move(node.mapped());
  }

  // Takes the first item, in fair order, for which `accept(item)` is true. Of each tenant it offers
  // at most `window` items, all of its highest priority, and none unless `may_go` is true of
  // the first. Charge the tenant afterwards.
  template <typename Accept, typename MayGo = bool (*)(const Item&)>
  std::optional<Item> Take(
      int window, const Accept& accept, MayGo may_go = [](const Item&) { return true; }) {
    for (const auto& [clock, tenant] : waiting_) {
      auto& items = lanes_[tenant].items;
      if (!may_go(items.begin()->second)) continue;
      int offered = 0;
      for (auto& [order, item] : items) {
        if (offered++ == window || order.first != items.begin()->first.first) break;
        if (!accept(item)) continue;
        now_ = std::max(now_, waiting_.begin()->first);
        return Remove({.tenant = tenant, .order = order});
      }
    }
    return std::nullopt;
  }

  // A negative cost refunds an estimate that proved too high.
  void Charge(const std::string& tenant, double cost) {
    Lane& lane = lanes_[tenant];
    const bool is_waiting = waiting_.erase({lane.clock, tenant}) > 0;
    lane.clock += cost / lane.weight;
    if (is_waiting) waiting_.emplace(lane.clock, tenant);
  }

  int size() const { return size_; }

 private:
  struct Lane {
    double clock = 0;
    double weight = 1;
    std::map<std::pair<int64_t, uint64_t>, Item> items;
  };

  std::map<std::string, Lane> lanes_;
  std::set<std::pair<double, std::string>> waiting_;  // (clock, tenant) of lanes with items.
  double now_ = 0;
  uint64_t arrivals_ = 0;
  int size_ = 0;
};

}  // namespace reprise
