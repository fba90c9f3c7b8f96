#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "common/cache/tenant_share.h"

namespace reprise {

// Chooses what one tier of the cache gives up next, so that no tenant can flush another.
//
// The capacity is divided by weight among the tenants that hold something and have been active of
// late. Whatever such a tenant holds within its share is protected. Of all the rest that is on
// offer, the lowest Rank goes first. So room that a tenant leaves unused is anyone's, and so is the
// room of a tenant that has gone idle. Ranks are distinct. Not thread-safe.
template <typename Rank>
class SharedTier {
 public:
  SharedTier(int64_t capacity, absl::Duration idle_after)
      : capacity_(capacity), idle_after_(idle_after) {}

  void SetCapacity(int64_t capacity) { capacity_ = capacity; }
  // Tenants go idle by the latest time that is given here or to NoteUse.
  void SetTime(absl::Time now) { now_ = std::max(now_, now); }

  // Counts `amount` more against the tenant, on offer or not. A negative amount gives some back.
  void Hold(TenantTag tenant, int64_t amount) {
    accounts_[tenant].held += amount;
    CloseIfEmpty(tenant);
  }
  // Of a tenant that holds something.
  void NoteUse(const Owner& owner, absl::Time when) {
    SetTime(when);
    const auto found = accounts_.find(owner.tenant);
    if (found == accounts_.end() || when < found->second.last_use) return;
    found->second.last_use = when;
    found->second.weight = owner.weight;
  }

  void Offer(TenantTag tenant, const Rank& rank) { accounts_[tenant].offered.insert(rank); }
  // Returns whether it was on offer.
  bool Withdraw(TenantTag tenant, const Rank& rank) {
    const bool was_offered = accounts_[tenant].offered.erase(rank) > 0;
    CloseIfEmpty(tenant);
    return was_offered;
  }

  // What should go next, which stays on offer. If everything is protected, the lowest of all. Count
  // what is coming in before asking, so that a tenant at its share makes room from its own.
  std::optional<Rank> Victim() const {
    const double total_weight = ActiveWeight();
    std::optional<std::pair<bool, Rank>> best;
    for (const auto& [tenant, account] : accounts_) {
      if (account.offered.empty()) continue;
      const bool is_protected = IsActive(account) && account.held <= Share(account, total_weight);
      const std::pair candidate(is_protected, *account.offered.begin());
      if (!best || candidate < *best) best = candidate;
    }
    return best ? std::optional(best->second) : std::nullopt;
  }

  // The rest is for tiers in which everything on offer counts as 1.

  // What the tenant holds that is not on offer.
  int64_t InUse(TenantTag tenant) const {
    const auto found = accounts_.find(tenant);
    return found == accounts_.end() ? 0 : found->second.held - std::ssize(found->second.offered);
  }
  // The share that the tenant has, or would have if it were active.
  int64_t ShareOf(const Owner& owner) const {
    const auto found = accounts_.find(owner.tenant);
    const bool is_counted = found != accounts_.end() && IsActive(found->second);
    const double others = ActiveWeight() - (is_counted ? found->second.weight : 0);
    return Share({.weight = owner.weight}, others + owner.weight);
  }
  // How much of what is on offer lies within active tenants' shares.
  int64_t Protected() const {
    const double total_weight = ActiveWeight();
    int64_t total = 0;
    for (const auto& [tenant, account] : accounts_) {
      if (!IsActive(account)) continue;
      const int64_t excess = std::max<int64_t>(account.held - Share(account, total_weight), 0);
      total += std::max<int64_t>(std::ssize(account.offered) - excess, 0);
    }
    return total;
  }

 private:
  struct Account {
    double weight = 1;
    absl::Time last_use = absl::InfinitePast();
    int64_t held = 0;
    std::set<Rank> offered;
  };

  bool IsActive(const Account& account) const { return account.last_use > now_ - idle_after_; }

  double ActiveWeight() const {
    double total = 0;
    for (const auto& [tenant, account] : accounts_) total += IsActive(account) ? account.weight : 0;
    return total;
  }

  int64_t Share(const Account& account, double total_weight) const {
    return static_cast<int64_t>(static_cast<double>(capacity_) * (account.weight / total_weight));
  }

  void CloseIfEmpty(TenantTag tenant) {
    const auto found = accounts_.find(tenant);
    if (found->second.held == 0 && found->second.offered.empty()) accounts_.erase(found);
  }

  int64_t capacity_;
  const absl::Duration idle_after_;
  absl::Time now_ = absl::UnixEpoch();
  absl::flat_hash_map<TenantTag, Account> accounts_;
};

}  // namespace reprise
