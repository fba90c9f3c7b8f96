#include "worker/engine/admission.h"

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <utility>

namespace reprise {
namespace {

// A loan begins once there is credit for this many tokens, or preemptions would cost more than it
// gains.
constexpr int kLoanTokens = 256;
// The part of its share that a waiting tenant earns. A loan costs the others more than the pages
// lent: they lose what they had computed, and cannot fill all that is left.
constexpr double kEarnedPart = 1.0 / 3;
// A loan leaves every other tenant one sequence, so a request for nearly the whole pool could be
// passed over for ever. A tenant that has picked no token for this many steps therefore gets a
// turn, of this many tokens.
constexpr int64_t kPatienceSteps = 1024;
constexpr int kTurnTokens = 64;

Sequence* FirstOf(std::initializer_list<Sequence*> choices) {
  for (Sequence* choice : choices) {
    if (choice != nullptr) return choice;
  }
  return nullptr;
}

// Such a sequence earns credit for the pages that it leaves to others, so they must be free to take
// them.
bool EarnsLoan(Sequence& sequence, const Occupancy& occupancy) {
  return !sequence.request().gives_way() && !occupancy.IsRunning(sequence.owner()) &&
         !occupancy.HasPagesDue(sequence.owner(), sequence.PagesToAdmit());
}

}  // namespace

void Admission::NoteArrival(const Sequence& sequence) {
  if (sequence.request().gives_way()) return;
  Presence& presence = presence_[sequence.owner().tenant];
  presence.weight = sequence.owner().weight;
  if (presence.sequences++ == 0) presence.served_at = counters_.steps;
}

void Admission::NoteDeparture(const Sequence& sequence) {
  if (&sequence == turn_holder_) turn_holder_ = nullptr;
  if (sequence.request().gives_way()) return;
  const auto found = presence_.find(sequence.owner().tenant);
  if (--found->second.sequences > 0) return;
  in_credit_.erase(found->first);
  presence_.erase(found);
}

void Admission::NotePick(const Sequence& sequence) {
  presence_.at(sequence.owner().tenant).served_at = counters_.steps;
  if (&sequence == turn_holder_ && sequence.tokens().size() >= turn_length_) turn_holder_ = nullptr;
}

void Admission::UpdateCredit() {
  const auto steps =
      static_cast<double>(counters_.steps - std::exchange(credited_at_, counters_.steps));
  double total_weight = 0;
  for (const auto& [tenant, presence] : presence_) total_weight += presence.weight;
  for (auto& [tenant, presence] : presence_) {
    const int held = pool_.PinnedBy(tenant);
    const double due = pool_.pages() * (presence.weight / total_weight);
    if (held > 0 && held <= due) continue;
    const double change = held == 0 ? due * kEarnedPart : due - held;
    // A tenant saves up no longer than it waits for a turn.
    const double most = due * kEarnedPart * kPatienceSteps;
    presence.credit = std::clamp(presence.credit + change * steps, 0.0, most);
    if (presence.credit > 0) {
      in_credit_.insert(tenant);
    } else {
      in_credit_.erase(tenant);
    }
  }
}

bool Admission::Arrange(bool step_in_flight) {
  step_in_flight_ = step_in_flight;
  UpdateCredit();
  if (!ReserveNextRows()) return false;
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
bool Admission::ReserveNextRows() {
  for (Sequence* sequence : order_) {
    while (sequence->WantsPage()) {
      Sequence* victim = nullptr;
      if (const int reserved = pool_.ReservedPages();
          reserved > 0 && pool_.available_pages() <= reserved) {
        victim = Survey().Overdrawn();
      }
      if (victim == nullptr) {
        if (sequence->ReserveNextRow()) break;
        const Occupancy occupancy = Survey();
        victim = FirstOf({occupancy.Warming(), occupancy.OverPagesWithoutLoan(), occupancy.Lender(),
                          occupancy.Heaviest(), sequence});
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

bool Admission::CanBorrow(const Owner& owner, int pages, const Occupancy& occupancy) const {
  if (turn_holder_ != nullptr || occupancy.IsRunning(owner)) return false;
  const int mean = pages + kLoanTokens / pool_.chunk_tokens() / 2;  // It grows as it runs.
  const int steps = pages + kLoanTokens;  // A prefill may go as slowly as a page a step.
  return presence_.at(owner.tenant).credit >= (mean - occupancy.PagesDue(owner)) * steps &&
         occupancy.CanLend(pages, tables_);
}

Admission::Claim Admission::ClaimOf(Sequence& sequence, const Occupancy& occupancy) const {
  const Owner& owner = sequence.owner();
  if (IsOverdue(sequence, occupancy)) return Claim::kOverdue;
  if (!occupancy.HasSlotDue(owner)) return Claim::kNone;
  const int pages = sequence.PagesToAdmit();
  if (occupancy.HasPagesDue(owner, pages)) return Claim::kShare;
  return CanBorrow(owner, pages, occupancy) ? Claim::kLoan : Claim::kNone;
}

Sequence* Admission::VictimFor(Claim claim, const Owner& owner, const Occupancy& occupancy) const {
  if (occupancy.Warming() != nullptr || turn_holder_ != nullptr) return occupancy.Warming();
  if (Sequence* over = occupancy.OverPagesWithoutLoan()) return over;
  if (claim == Claim::kOverdue) return occupancy.Heaviest();
  if (claim == Claim::kLoan) return occupancy.Lender();
  // No loan delays the first token of a tenant that has nothing running.
  return occupancy.IsRunning(owner) ? nullptr : occupancy.OverPages();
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
    if (sequence->request().gives_way()) break;
    const Owner& owner = sequence->owner();
    if (passed.contains(owner.tenant) || !IsCandidate(sequence)) continue;
    if (!occupancy) occupancy.emplace(Survey());
    const Claim claim = ClaimOf(*sequence, *occupancy);
    const bool overdue = claim == Claim::kOverdue;
    const bool needs_turn = overdue && !occupancy->HasPagesDue(owner, sequence->PagesToAdmit());
    const int64_t preemptions = counters_.preemptions;
    const Outcome outcome =
        claim == Claim::kNone ? Outcome::kNoRoom : AdmitByRight(sequence, claim);
    if (outcome == Outcome::kMustPreempt || (outcome == Outcome::kNoRoom && overdue))
      return outcome;
    if (outcome == Outcome::kAdmitted || counters_.preemptions != preemptions) occupancy.reset();
    if (outcome == Outcome::kAdmitted) {
      if (needs_turn) GiveTurn(*sequence);
      continue;
    }
    passed.insert(owner.tenant);
    if (claim == Claim::kShare) result = Outcome::kNoRoom;
  }
  return result;
}

Admission::Outcome Admission::AdmitByRight(Sequence* sequence, Claim claim) {
  for (bool has_preempted = false;; has_preempted = true) {
    const Occupancy occupancy = Survey();
    Sequence* victim = nullptr;
    if (occupancy.running() >= slots_) {
      victim = FirstOf({occupancy.Warming(), occupancy.OverSlots(sequence->owner())});
    } else {
      // A spare chunk for each running sequence, or the newcomer would soon be preempted.
      const int spare = occupancy.running() * tables_;
      if (Admit(sequence, spare + pool_.ReservedPages())) return Outcome::kAdmitted;
      const int pages = sequence->PagesToAdmit();
      victim = occupancy.Overdrawn(occupancy.LoadOf(sequence->owner(), pages));
      const bool overdraws = occupancy.WouldOverdraw(*sequence, pages);
      if (victim == nullptr && !overdraws && Admit(sequence, spare)) return Outcome::kAdmitted;
      if (victim == nullptr) victim = VictimFor(claim, sequence->owner(), occupancy);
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
    if (sequence->request().gives_way() && !passed.empty()) break;
    while (!passed.contains(sequence->owner().tenant) && IsCandidate(sequence)) {
      if (!occupancy) occupancy.emplace(Survey());
      const int running = occupancy->running();
      const int reserved = running < slots_ ? pool_.ReservedPages() : 0;
      const bool overdraws =
          reserved > 0 && occupancy->WouldOverdraw(*sequence, sequence->PagesToAdmit());
      if (running < slots_ && Admit(sequence, running * tables_ + (overdraws ? reserved : 0))) {
        occupancy.reset();
      } else if (!sequence->request().gives_way() && occupancy->Warming() != nullptr) {
        if (!Preempt(occupancy->Warming())) return false;
        occupancy.reset();
      } else if (overdraws || EarnsLoan(*sequence, *occupancy)) {
        passed.insert(sequence->owner().tenant);
      } else {
        return true;  // Nobody overtakes a request that does not fit, so a large one cannot starve.
      }
    }
  }
  return true;
}

}  // namespace reprise
