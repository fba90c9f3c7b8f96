#include "worker/engine/admission.h"

#include <algorithm>
#include <iterator>
#include <optional>

namespace reprise {
namespace {

// A request that needs more than its tenant's share of the pool could be passed over for ever. So
// a tenant that has picked no token for this many steps gets a turn, of this many tokens.
constexpr int64_t kPatienceSteps = 1024;
constexpr int kTurnTokens = 64;

Sequence* FirstOf(Sequence* first, Sequence* second) { return first != nullptr ? first : second; }

}  // namespace

void Admission::NoteArrival(const Sequence& sequence) {
  if (sequence.request().warm_only) return;
  Presence& presence = presence_[sequence.owner().tenant];
  if (presence.sequences++ == 0) presence.served_at = counters_.steps;
}

void Admission::NoteDeparture(const Sequence& sequence) {
  if (&sequence == turn_holder_) turn_holder_ = nullptr;
  if (sequence.request().warm_only) return;
  const auto found = presence_.find(sequence.owner().tenant);
  if (--found->second.sequences == 0) presence_.erase(found);
}

void Admission::NotePick(const Sequence& sequence) {
  presence_.at(sequence.owner().tenant).served_at = counters_.steps;
  if (&sequence == turn_holder_ && sequence.tokens().size() >= turn_length_) turn_holder_ = nullptr;
}

bool Admission::Arrange(bool step_in_flight) {
  step_in_flight_ = step_in_flight;
  if (!ReserveDecodeRows()) return false;
  if (std::ranges::all_of(order_, &Sequence::holds_pages)) return true;

  leaders_.clear();
  std::ranges::copy_if(order_, std::back_inserter(leaders_), [](const Sequence* sequence) {
    return sequence->holds_pages() && sequence->prompt_unsettled();
  });
  const Outcome claims = presence_.size() > 1 ? AdmitThoseWithClaims() : Outcome::kAdmitted;
  return claims == Outcome::kAdmitted ? AdmitInOrder() : claims == Outcome::kNoRoom;
}

bool Admission::Preempt(Sequence* sequence) {
  if (step_in_flight_) return false;
  sequence->Preempt();
  ++counters_.preemptions;
  return true;
}

// The pool holds a whole context, so a sequence that runs alone always goes on.
bool Admission::ReserveDecodeRows() {
  for (Sequence* sequence : order_) {
    while (sequence->decoding() && sequence->WantsPage()) {
      Sequence* victim = nullptr;
      if (const int reserved = pool_.ReservedPages();
          reserved > 0 && pool_.available_pages() <= reserved) {
        victim = Survey().Overdrawn();
      }
      if (victim == nullptr) {
        if (sequence->ReserveNextRow()) break;
        const Occupancy occupancy = Survey();
        victim = FirstOf(occupancy.Warming(), FirstOf(occupancy.Heaviest(), sequence));
      }
      if (!Preempt(victim)) return false;
    }
  }
  return true;
}

// A burst that shares a cold prefix computes it once.
bool Admission::IsCandidate(const Sequence* sequence) const {
  return !sequence->holds_pages() && std::ranges::none_of(leaders_, [&](const Sequence* leader) {
    return leader->holds_pages() && sequence->GainsByWaitingFor(*leader);
  });
}

bool Admission::IsOverdue(const Sequence& sequence, const Occupancy& occupancy) const {
  return turn_holder_ == nullptr && !occupancy.IsRunning(sequence.owner()) &&
         counters_.steps - presence_.at(sequence.owner().tenant).served_at >= kPatienceSteps;
}

void Admission::GiveTurn(const Sequence& sequence) {
  turn_holder_ = &sequence;
  turn_length_ = sequence.tokens().size() + kTurnTokens;
}

bool Admission::Admit(Sequence* sequence, int spare_pages) {
  if (!sequence->Admit(spare_pages)) return false;
  leaders_.push_back(sequence);
  return true;
}

// A request that is within its tenant's shares goes before all that are not, whenever they came.
// Returns kNoRoom if one is left waiting, for which the others must then leave room.
Admission::Outcome Admission::AdmitThoseWithClaims() {
  Outcome result = Outcome::kAdmitted;
  TenantSet passed;
  std::optional<Occupancy> occupancy;
  for (Sequence* sequence : order_) {
    if (sequence->request().warm_only) break;
    const Owner& owner = sequence->owner();
    if (passed.contains(owner.tenant) || !IsCandidate(sequence)) continue;
    if (!occupancy) occupancy.emplace(Survey());
    const bool has_slot_due = occupancy->HasSlotDue(owner);
    const bool is_due = has_slot_due && occupancy->HasPagesDue(owner, sequence->PagesToAdmit());
    const bool overdue = IsOverdue(*sequence, *occupancy);
    const int64_t preemptions = counters_.preemptions;
    const Outcome outcome = is_due || overdue ? AdmitByRight(sequence, overdue) : Outcome::kNoRoom;
    if (outcome == Outcome::kMustPreempt || (outcome == Outcome::kNoRoom && overdue))
      return outcome;
    if (outcome == Outcome::kAdmitted || counters_.preemptions != preemptions) occupancy.reset();
    if (outcome == Outcome::kAdmitted) {
      if (overdue && !is_due) GiveTurn(*sequence);
      continue;
    }
    passed.insert(owner.tenant);
    if (is_due) result = Outcome::kNoRoom;
  }
  return result;
}

Admission::Outcome Admission::AdmitByRight(Sequence* sequence, bool overdue) {
  for (bool has_preempted = false;; has_preempted = true) {
    const Occupancy occupancy = Survey();
    Sequence* victim = nullptr;
    if (occupancy.running() >= slots_) {
      victim = FirstOf(occupancy.Warming(), occupancy.OverSlots());
    } else {
      // A spare page for each running sequence, or the newcomer would soon be preempted.
      const int spare = occupancy.running();
      if (Admit(sequence, spare + pool_.ReservedPages())) return Outcome::kAdmitted;
      const int pages = sequence->PagesToAdmit();
      victim = occupancy.Overdrawn(occupancy.LoadOf(sequence->owner(), pages));
      const bool overdraws = occupancy.WouldOverdraw(*sequence, pages);
      if (victim == nullptr && !overdraws && Admit(sequence, spare)) return Outcome::kAdmitted;
      if (victim == nullptr) victim = occupancy.Warming();
      if (victim == nullptr && turn_holder_ == nullptr) victim = occupancy.OverPages();
      if (victim == nullptr && overdue) victim = occupancy.Heaviest();
      if (victim == nullptr && has_preempted && !overdraws && Admit(sequence, 0)) {
        return Outcome::kAdmitted;
      }
    }
    if (victim == nullptr) return Outcome::kNoRoom;
    if (!Preempt(victim)) return Outcome::kMustPreempt;
  }
}

bool Admission::AdmitInOrder() {
  TenantSet passed;
  std::optional<Occupancy> occupancy;
  for (Sequence* sequence : order_) {
    if (sequence->request().warm_only && !passed.empty()) break;
    while (!passed.contains(sequence->owner().tenant) && IsCandidate(sequence)) {
      if (!occupancy) occupancy.emplace(Survey());
      const int running = occupancy->running();
      const int reserved = running < slots_ ? pool_.ReservedPages() : 0;
      const bool overdraws =
          reserved > 0 && occupancy->WouldOverdraw(*sequence, sequence->PagesToAdmit());
      if (running < slots_ && Admit(sequence, running + (overdraws ? reserved : 0))) {
        occupancy.reset();
      } else if (!sequence->request().warm_only && occupancy->Warming() != nullptr) {
        if (!Preempt(occupancy->Warming())) return false;
        occupancy.reset();
      } else if (overdraws) {
        passed.insert(sequence->owner().tenant);
      } else {
        return true;  // Nobody overtakes a request that does not fit, so a large one cannot starve.
      }
    }
  }
  return true;
}

}  // namespace reprise
