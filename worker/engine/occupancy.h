#pragma once

#include <span>

#include "absl/container/flat_hash_map.h"
#include "worker/engine/sequence.h"

namespace reprise {

// What each tenant's sequences hold at one moment, against what is due to it. It names who must
// give way when slots or pages run short. Any admission or preemption outdates it.
//
// Slots and pages divide by weight among the tenants that have a request here. A tenant also has a
// share of the pool among all that have chunks in it, which is never larger: one that runs several
// sequences beyond that share is *overdrawn*, and must leave the pool's reserved pages alone.
//
// A tenant that is in credit (see Admission) may keep its only sequence beyond its share of pages.
// That sequence is *on loan*.
//
// Who gives way is the last, in order of service, of a tenant's running sequences; null means
// nobody. Sequences that only warm the cache take slots, but are due nothing.
class Occupancy {
 public:
  // `order` is the order of service. `exempt`, if not null, is never chosen. `in_credit` outlives
  // the object.
  Occupancy(std::span<Sequence* const> order, const PagePool& pool, int slots,
            const Sequence* exempt, const TenantSet& in_credit);

  int running() const { return running_; }
  bool IsRunning(const Owner& owner) const { return Of(owner).running > 0; }

  bool HasSlotDue(const Owner& owner) const;
  bool HasPagesDue(const Owner& owner, int pages) const;
  double PagesDue(const Owner& owner) const;
  // Whether `pages` would be left if all gave way that Lender names, one after another. Each of
  // the rest keeps `spare_pages` to grow into.
  bool CanLend(int pages, int spare_pages) const;
  // Whether `sequence`, which waits, would leave its tenant overdrawn by taking `pages`.
  bool WouldOverdraw(const Sequence& sequence, int pages) const;

  Sequence* Warming() const { return warming_; }
  // For `claimant`, which has a slot due. A share of less than a slot yields to a whole one.
  Sequence* OverSlots(const Owner& claimant) const;
  Sequence* OverPages() const;
  Sequence* OverPagesWithoutLoan() const;
  // Who gives way to a loan: as above, or else any sequence but a tenant's only one.
  Sequence* Lender() const;
  // Of the tenant with the most pages for its weight.
  Sequence* Heaviest() const;
  // Of an overdrawn tenant that, without it, would still have `load` pages for each unit of weight.
  // That margin keeps two tenants from displacing each other by turns.
  Sequence* Overdrawn(double load = 0) const;
  // Pages for each unit of weight, if the tenant took `more`.
  double LoadOf(const Owner& owner, int more = 0) const;

 private:
  struct Tenant {
    Owner owner;
    int running = 0;
    int first_pages = 0;       // Of the first that runs.
    Sequence* last = nullptr;  // Of those that run and may be chosen.
    int place = 0;             // Of `last`, in the order of service.
  };

  Tenant Of(const Owner& owner) const;
  int SlotsDue(const Owner& owner) const;
  bool IsOverPagesWithoutLoan(const Tenant& tenant) const;
  template <typename IsOver, typename Measure>
  Sequence* Choose(const IsOver& is_over, const Measure& measure) const;
  template <typename IsOver>
  Sequence* ChooseByPages(const IsOver& is_over) const;

  const PagePool& pool_;
  const TenantSet& in_credit_;
  int slots_;
  absl::flat_hash_map<TenantTag, Tenant> tenants_;
  double total_weight_ = 0;
  int running_ = 0;
  Sequence* warming_ = nullptr;
};

}  // namespace reprise
