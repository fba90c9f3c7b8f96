// For steps that are planned by hand, of a model that may have recurrent layers.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "common/cache/chunk_key.h"
#include "kernels/contract/step_plan.h"

namespace reprise {

// Gives the plan's last sequence the `states.running_pages()` pages from `first_page` on, in which
// its state goes from step to step. It takes no row back.
inline void AddRunningState(const StateTables& states, int first_page, StepPlan& plan) {
  if (states.tables == 0) return;
  std::vector<int32_t> pages(states.running_pages());
  std::iota(pages.begin(), pages.end(), first_page);
  const std::span state = std::span(pages).first(states.tables);
  const StepSequence& sequence = plan.sequences.back();
  const int start = BlockStart(sequence.first_position - (sequence.first_position > 0));
  plan.states.AddRun(start, state, std::span(pages).subspan(states.tables));
  const int last = BlockStart(sequence.first_position + sequence.rows - 1);
  if (last > start) plan.states.AddSave(last, state);
}

}  // namespace reprise
