// A step as the engine builds it: the plan for the runner, and whose rows those are.
#pragma once

#include <span>
#include <vector>

#include "common/base/range.h"
#include "kernels/contract/step_plan.h"
#include "worker/cache/pool/window_pages.h"
#include "worker/draft/drafter.h"
#include "worker/engine/request.h"

namespace reprise {

// Rows whose next tokens are known, and whose outputs are wanted all the same: to score a prompt,
// or to check a reply.
struct GivenRows {
  Range positions;
  std::vector<uint32_t> masks;  // One for each, or none.
  int first_output = 0;         // Set by the step.
};

// One sequence's part in a step, which is needed again when the step's picks arrive.
struct StepEntry {
  RequestId id = 0;
  int first_position = 0;
  int rows = 0;
  int first_output = 0;  // Its outputs are those of its last rows.
  int outputs = 0;
  bool decodes = false;
  std::vector<TokenId> drafts;  // The tokens of its rows after the first.
  bool masked = false;
  GivenRows given;

  // Set with the step's masks. The picks of the outputs that got none are void.
  int outputs_without_mask = 0;
  Status failure;  // Of its constraint.
};

// What a step needs to know of a sequence that it runs.
struct SequenceRows {
  std::span<const TokenId> tokens;  // Of its rows before any draft. One may be a PreviousPick.
  std::span<const int32_t> pages;   // Of its first table. They cover its last row.
  const WindowPages& windows;       // So do these.
  int reply_start = 0;
  std::span<const TokenId> transcript;  // From position 0.
};

struct Step {
  StepPlan plan;
  std::vector<StepEntry> entries;  // One for each of plan.sequences.
  // Of a drafter on the device, until Batcher::CompleteDrafts: its guesses, and the entry of each.
  std::vector<Guess> guesses;
  std::vector<int> guessed_entries;
  int masks_owed = 0;                               // To the runner.
  std::vector<std::vector<int32_t>> window_tables;  // Until Seal.
  std::vector<StepOutput> unmasked_given;  // Until Seal, which puts them past all that have masks.

  // Sets the entry's `first_output`, and returns the entry. Its outputs are picked as `request`
  // says.
  const StepEntry& Add(StepEntry entry, const SequenceRows& rows, const Request& request);
  // Completes the plan, after the last Add.
  void Seal();

 private:
  void AddGiven(GivenRows& given, StepOutput output, const SequenceRows& rows,
                const Request& request);
};

}  // namespace reprise
