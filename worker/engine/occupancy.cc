#include "worker/engine/occupancy.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace reprise {

Occupancy::Occupancy(std::span<Sequence* const> order, const PagePool& pool, int slots,
                     const Sequence* exempt, const TenantSet& in_credit)
    : pool_(pool), in_credit_(in_credit), slots_(slots) {
  for (int place = 0; place < std::ssize(order); ++place) {
    Sequence* const sequence = order[place];
    running_ += sequence->holds_pages();
    if (sequence->request().gives_way()) {
      if (sequence->holds_pages()) warming_ = sequence;
      continue;
    }
    Tenant& tenant = tenants_[sequence->owner().tenant];
    tenant.owner = sequence->owner();
    if (!sequence->holds_pages()) continue;
    if (tenant.running++ == 0) tenant.first_pages = sequence->held_pages();
    if (sequence != exempt) std::tie(tenant.last, tenant.place) = std::pair(sequence, place);
  }
  for (const auto& [tag, tenant] : tenants_) total_weight_ += tenant.owner.weight;
}

Occupancy::Tenant Occupancy::Of(const Owner& owner) const {
  const auto found = tenants_.find(owner.tenant);
  return found == tenants_.end() ? Tenant{.owner = owner} : found->second;
}

int Occupancy::SlotsDue(const Owner& owner) const {
  return ShareOfSlots(slots_, Of(owner).owner.weight, total_weight_);
}

double Occupancy::PagesDue(const Owner& owner) const {
  return pool_.pages() * (Of(owner).owner.weight / total_weight_);
}

double Occupancy::LoadOf(const Owner& owner, int more) const {
  return (pool_.PinnedBy(owner.tenant) + more) / double{owner.weight};
}

bool Occupancy::HasSlotDue(const Owner& owner) const { return Of(owner).running < SlotsDue(owner); }

bool Occupancy::HasPagesDue(const Owner& owner, int pages) const {
  return pool_.PinnedBy(owner.tenant) + pages <= PagesDue(owner);
}

bool Occupancy::IsOverPagesWithoutLoan(const Tenant& tenant) const {
  return !HasPagesDue(tenant.owner, 0) &&
         (tenant.running > 1 || !in_credit_.contains(tenant.owner.tenant));
}

bool Occupancy::CanLend(int pages, int spare_pages) const {
  for (const auto& [tag, tenant] : tenants_) {
    const bool keeps_first =
        in_credit_.contains(tag) || tenant.first_pages <= PagesDue(tenant.owner);
    if (tenant.running > 0 && keeps_first) pages += tenant.first_pages + spare_pages;
  }
  return pages <= pool_.pages();
}

// A tenant's only sequence never overdraws, so that any request up to the context can run.
bool Occupancy::WouldOverdraw(const Sequence& sequence, int pages) const {
  const Owner& owner = sequence.owner();
  return (IsRunning(owner) || sequence.request().gives_way()) &&
         pool_.PinnedBy(owner.tenant) + pages > pool_.ShareOf(owner);
}

template <typename IsOver, typename Measure>
Sequence* Occupancy::Choose(const IsOver& is_over, const Measure& measure) const {
  Sequence* chosen = nullptr;
  std::pair<double, int> most;
  for (const auto& [tag, tenant] : tenants_) {
    if (tenant.last == nullptr) continue;
    const std::pair<double, int> standing(measure(tenant), tenant.place);
    if ((chosen == nullptr || standing > most) && is_over(tenant)) {
      chosen = tenant.last;
      most = standing;
    }
  }
  return chosen;
}

template <typename IsOver>
Sequence* Occupancy::ChooseByPages(const IsOver& is_over) const {
  return Choose(is_over, [&](const Tenant& tenant) { return LoadOf(tenant.owner); });
}

Sequence* Occupancy::OverSlots(const Owner& claimant) const {
  const auto beyond = [&](const auto share_of) {
    return Choose(
        [&](const Tenant& tenant) {
          return tenant.running > share_of(slots_, tenant.owner.weight, total_weight_);
        },
        [](const Tenant& tenant) { return tenant.running / double{tenant.owner.weight}; });
  };
  Sequence* const chosen = beyond(ShareOfSlots);
  const bool is_whole = WholeShareOfSlots(slots_, Of(claimant).owner.weight, total_weight_) > 0;
  return chosen == nullptr && is_whole ? beyond(WholeShareOfSlots) : chosen;
}

Sequence* Occupancy::OverPages() const {
  return ChooseByPages([&](const Tenant& tenant) { return !HasPagesDue(tenant.owner, 0); });
}

Sequence* Occupancy::OverPagesWithoutLoan() const {
  return ChooseByPages([&](const Tenant& tenant) { return IsOverPagesWithoutLoan(tenant); });
}

Sequence* Occupancy::Lender() const {
  return ChooseByPages(
      [&](const Tenant& tenant) { return tenant.running > 1 || IsOverPagesWithoutLoan(tenant); });
}

Sequence* Occupancy::Heaviest() const {
  return ChooseByPages([](const Tenant&) { return true; });
}

Sequence* Occupancy::Overdrawn(double load) const {
  return ChooseByPages([&](const Tenant& tenant) {
    const int pinned = pool_.PinnedBy(tenant.owner.tenant);
    const int left = std::max(pinned - tenant.last->held_pages(), 0);
    return tenant.running > 1 && left >= load * tenant.owner.weight &&
           pinned > pool_.ShareOf(tenant.owner);
  });
}

}  // namespace reprise
