#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/engine/occupancy.h"

namespace reprise {

// Decides which sequences hold slots and pages: who is admitted, and who is preempted for whom.
// docs/internals/worker.md states the rules. Steps are its only clock.
//
// Pages are shared over time, so that a request may be larger than its tenant's share. A tenant
// that waits with nothing running earns credit for its share of pages at each step, and one that
// holds more than its share spends the excess.
class Admission {
 public:
  // A sequence grows by `tables` pages at a time. `order` is the batcher's order of service. These
  // outlive the object, which counts preemptions in `counters` and reads their steps.
  Admission(const std::vector<Sequence*>& order, const PagePool& pool, int tables, int slots,
            EngineCounters& counters)
      : order_(order), pool_(pool), tables_(tables), slots_(slots), counters_(counters) {}

  // Call these as a sequence enters the order and leaves it, and when it has picked a token.
  void NoteArrival(const Sequence& sequence);
  void NoteDeparture(const Sequence& sequence);
  void NotePick(const Sequence& sequence);

  // Gives each running sequence the pages of its next row, and admits those that may run now.
  // Nobody is preempted while a step is in flight: it then stops short and returns false.
  bool Arrange(bool step_in_flight);

 private:
  enum class Outcome { kAdmitted, kNoRoom, kMustPreempt };
  // By what right a sequence may have others preempted.
  enum class Claim { kNone, kShare, kLoan, kOverdue };
  struct Presence {
    float weight = 1;
    double credit = 0;  // In pages times steps.
    int sequences = 0;
    int64_t served_at = 0;  // The step at which it last picked a token, or arrived.
  };

  Occupancy Survey() const { return {order_, pool_, slots_, turn_holder_, in_credit_}; }
  void UpdateCredit();
  // False while a step is in flight.
  bool Preempt(Sequence* sequence);
  bool ReserveNextRows();
  // Whether `sequence` waits, and for nothing but room.
  bool IsCandidate(const Sequence* sequence) const;
  bool IsOverdue(const Sequence& sequence, const Occupancy& occupancy) const;
  bool CanBorrow(const Owner& owner, int pages, const Occupancy& occupancy) const;
  Claim ClaimOf(Sequence& sequence, const Occupancy& occupancy) const;
  // Who must give up pages for the claim of `owner`, or null.
  Sequence* VictimFor(Claim claim, const Owner& owner, const Occupancy& occupancy) const;
  void GiveTurn(const Sequence& sequence);
  bool Admit(Sequence* sequence, int spare_pages);
  Outcome AdmitThoseWithClaims();
  Outcome AdmitByRight(Sequence* sequence, Claim claim);
  bool AdmitInOrder();

  const std::vector<Sequence*>& order_;
  const PagePool& pool_;
  const int tables_;
  const int slots_;
  EngineCounters& counters_;
  absl::flat_hash_map<TenantTag, Presence> presence_;
  TenantSet in_credit_;
  int64_t credited_at_ = 0;  // The step.
  // An overdue sequence, which nobody may preempt until it has `turn_length_` tokens.
  const Sequence* turn_holder_ = nullptr;
  size_t turn_length_ = 0;

  // Within a call of Arrange.
  bool step_in_flight_ = false;
  std::vector<const Sequence*> leaders_;  // They may be computing a prefix that others share.
};

}  // namespace reprise
