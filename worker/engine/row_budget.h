// How the prompts that are being prefilled share a step.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/cache/tenant_share.h"

namespace reprise {

// The rows that each prompt gets, given the rows that each still needs, with the prompts in their
// order of service. A share is whole chunks, or all that its prompt needs. The shares add up to at
// most `budget`, or one chunk if that is more.
//
// Half the budget goes to the first prompt, so that none starves. The rest goes to the shortest
// first, so that a short turn does not wait for a long document.
std::vector<int> ShareRows(std::span<const int> needs, int budget, int chunk_tokens);

// Decides whose prompt is that first one: the tenant's that has had the fewest rows for its weight
// while prompts have been waiting. A tenant that had none waiting saves up nothing.
class PrefillTurns {
 public:
  // `owners` has one entry for each prompt, in order of service, and is not empty.
  size_t ChooseFirst(std::span<const Owner> owners);
  void Charge(const Owner& owner, int rows) { ahead_[owner.tenant] += rows / double{owner.weight}; }

 private:
  absl::flat_hash_map<TenantTag, double> ahead_;  // Of the tenant that went first.
};

// Whether requests have lately come from more than one tenant. A new request waits for the steps in
// flight, so then no tenant may fill long ones.
class RecentCompany {
 public:
  static constexpr int kSteps = 1024;

  void NoteArrival(TenantTag tenant) {
    if (last_ && *last_ != tenant) steps_left_ = kSteps;
    last_ = tenant;
  }
  // Counts a step that only prefills, and returns whether it must be short.
  bool ShortensNextStep() {
    if (steps_left_ == 0) return false;
    --steps_left_;
    return true;
  }

 private:
  std::optional<TenantTag> last_;
  int steps_left_ = 0;
};

}  // namespace reprise
