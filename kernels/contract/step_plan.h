// What one step computes and what it returns, as plain data.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "kernels/contract/attention.h"
#include "kernels/contract/delta.h"
#include "kernels/contract/experts.h"
#include "kernels/contract/latent.h"
#include "kernels/contract/sampling.h"
#include "kernels/contract/state_plan.h"

namespace reprise {

// What a backend must know of one rank's layers beforehand, to set memory aside or refuse them.
struct LayerShapes {
  std::vector<AttentionShape> attention;  // Each distinct one, in the order of the layers.
  std::optional<LatentShape> latent;      // All layers of these three kinds have one shape.
  std::optional<ExpertShape> experts;
  std::optional<DeltaShape> delta;
};

// What a program is compiled for. No step exceeds it.
struct ProgramSpec {
  int page_tokens = 0;  // A power of two from 16 to 1024.
  int pages = 0;
  int vocabulary = 0;   // The ids that exist. Columns of logits past them are padding, never read.
  int max_context = 0;  // Positions are below this.
  int max_rows = 0;
  int max_sequences = 0;
  int max_outputs = 0;   // At most max_rows.
  bool profile = false;  // Time each operation, at some cost in speed.
  LayerShapes shapes;
  int tables = 1;  // Page tables of each sequence.
  // Of one recurrent state, and of one sequence's recent rows. 0 in a model that has none.
  int state_pages = 0;
  int recent_pages = 0;
  // The pass samples its outputs in blocks of `max_outputs`. A step may then have one for each row,
  // with masks in the first block alone.
  bool samples_in_blocks = false;
  // The device memory in which adapters' images lie. With 0 bytes, no step has an adapter.
  int64_t adapter_bytes = 0;
  const std::byte* adapters = nullptr;
  // For drafters. Each pick is written to this token log, if there is one, at the position after
  // its output's. The sequence's table must cover that position.
  TokenId* pick_log = nullptr;
  TokenId placeholder = -1;  // An id that rows may have, even if it is past the vocabulary.

  int most_outputs() const { return samples_in_blocks ? max_rows : max_outputs; }
};

// Consecutive positions of one sequence. The KV of every earlier position is in its pages already,
// or will be written by a step launched earlier.
struct StepSequence {
  int32_t first_position = 0;
  int32_t rows = 0;
  // Index into StepPlan::pages of the sequence's first page table, which covers its last row.
  int32_t first_page = 0;
  int32_t adapter = kNoAdapter;  // The place of the image that applies to its rows.
};

// The last position that a row of `sequence` sees. `row` counts from its first.
inline int LastKey(const AttentionShape& shape, const StepSequence& sequence, int row) {
  return sequence.first_position + (shape.causal ? row : sequence.rows - 1);
}

// A row from which a token is picked.
struct StepOutput {
  int32_t sequence = 0;     // Index into StepPlan::sequences.
  int32_t position = 0;     // Of the row: one of that sequence's positions in this step.
  int32_t reply_start = 0;  // The prompt's length, where presence and frequency start counting.
  int32_t first_bias = 0;   // This output's part of StepPlan::biases, with distinct ids.
  int32_t bias_count = 0;
  int32_t top_logprobs = -1;  // -1: no log-probabilities. 0: the picked token's alone.
  SamplingParams sampling;
  int32_t mask = -1;   // Which of the step's masks limits its pick, if one does.
  TokenId given = -1;  // Unless it is -1, this token is scored in place of the one picked.
};

// Stands in StepPlan::tokens for the token picked at `output` of the step launched just before, so
// that a step can be queued while the host has yet to see that token.
constexpr TokenId PreviousPick(int output) { return -1 - output; }
// Stands there for the token that an earlier step, of any program, has left in the token log at the
// row's position.
inline constexpr TokenId kLoggedToken = std::numeric_limits<TokenId>::min();

struct StepPlan {
  std::vector<StepSequence> sequences;
  std::vector<TokenId>
      tokens;  // One for each row: the sequences' rows, one sequence after another.
  // [ProgramSpec::tables][TableStride]. All tables name pages of one pool, and a layer's cache says
  // which table is its own. The token log is in the first. An entry that lies wholly before the
  // window of a sequence's first row may name any page, whose rows are then masked.
  std::vector<int32_t> pages;
  std::vector<StepOutput> outputs;  // May be empty, as in the middle of a long prompt.
  std::vector<LogitBias> biases;
  StatePlan states;
};

// How far a sequence's page tables lie apart in StepPlan::pages.
inline int TableStride(const StepPlan& plan, const ProgramSpec& spec) {
  return static_cast<int>(plan.pages.size()) / spec.tables;
}

// The most entries of StatePlan::pages.
inline int64_t MostStatePages(const ProgramSpec& spec) {
  return int64_t{spec.max_sequences} *
         ((1 + kMostSavedStates) * spec.state_pages + spec.recent_pages);
}

// INTERNAL unless `plan` is well-formed and within `spec`. `previous_outputs` is the number of
// outputs of the step before. A backend calls this before it lets a plan index memory.
Status CheckPlan(const StepPlan& plan, const ProgramSpec& spec, int previous_outputs);

// How many masks the step takes. Outputs number them from 0, in their own order.
int CountMasks(const StepPlan& plan);
// INTERNAL unless `masks` is `count` masks, at least one, each of which allows some id.
Status CheckMasks(std::span<const uint32_t> masks, int count, int vocabulary);

bool HasAdapters(const StepPlan& plan);
// StepSequence::adapter for each of the step's rows, and for each of its outputs.
std::vector<int32_t> AdaptersOfRows(const StepPlan& plan);
std::vector<int32_t> AdaptersOfOutputs(const StepPlan& plan);

// The row of the step that each output reads.
std::vector<int32_t> OutputRows(const StepPlan& plan);

// Empty for a model with no recurrent layers.
std::vector<RecurrentSequence> RecurrentSequences(const StepPlan& plan);

}  // namespace reprise
