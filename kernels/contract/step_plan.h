// What one step computes and what it returns, as plain data.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "kernels/contract/kv_layout.h"
#include "kernels/contract/latent.h"
#include "kernels/numerics/routing.h"
#include "kernels/numerics/sampling.h"

namespace reprise {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 1024;  // For one output.

// One rank's part of every layer that has experts, so that a backend can set memory aside for it.
struct ExpertShape {
  Routing routing;  // No experts, in a dense model.
  int hidden = 0;
  int ffn = 0;  // Of each expert: the columns of the rank's slices.
  int slices = 0;
};

// What a program is compiled for. No step exceeds it.
struct ProgramSpec {
  KvLayout kv;
  int vocabulary = 0;   // The ids that exist. Columns of logits past them are padding, never read.
  int max_context = 0;  // Positions are below this.
  int max_rows = 0;
  int max_sequences = 0;
  int max_outputs = 0;   // At most max_rows.
  bool profile = false;  // Time each operation, at some cost in speed.
  ExpertShape experts;
  LatentShape latent;  // Where it has heads, `kv.attention` has none.
};

// Consecutive positions of one sequence. The KV of every earlier position is in its pages already,
// or will be written by a step launched earlier.
struct StepSequence {
  int32_t first_position = 0;
  int32_t rows = 0;
  // Index into StepPlan::pages of the sequence's page table, which covers its last row.
  int32_t first_page = 0;
};

struct LogitBias {
  TokenId id = 0;
  float bias = 0;
};

// A row from which a token is picked.
struct StepOutput {
  int32_t sequence = 0;     // Index into StepPlan::sequences.
  int32_t position = 0;     // Of the row: one of that sequence's positions in this step.
  int32_t reply_start = 0;  // The prompt's length, where presence and frequency start counting.
  int32_t first_bias = 0;   // This output's part of StepPlan::biases, with distinct ids.
  int32_t bias_count = 0;
  int32_t top_logprobs = -1;  // -1: no log-probabilities. 0: the picked token's alone.
  SamplingParams sampling;
};

// Stands in StepPlan::tokens for the token picked at `output` of the step launched just before, so
// that a step can be queued while the host has yet to see that token.
constexpr TokenId PreviousPick(int output) { return -1 - output; }

struct StepPlan {
  std::vector<StepSequence> sequences;
  std::vector<TokenId>
      tokens;  // One for each row: the sequences' rows, one sequence after another.
  std::vector<int32_t> pages;
  std::vector<StepOutput> outputs;  // May be empty, as in the middle of a long prompt.
  std::vector<LogitBias> biases;
};

// INTERNAL unless `plan` is well-formed and within `spec`. `previous_outputs` is the number of
// outputs of the step before. A backend calls this before it lets a plan index memory.
Status CheckPlan(const StepPlan& plan, const ProgramSpec& spec, int previous_outputs);

// The row of the step that each output reads.
std::vector<int32_t> OutputRows(const StepPlan& plan);

struct TokenLogprob {
  TokenId id = 0;
  float logprob = 0;
};

// The result for one StepOutput.
struct Pick {
  uint64_t logits_hash = 0;
  TokenId token = 0;
  // False if a logit or a score was NaN or infinite. Then `token` is 0 and the rest is unspecified.
  bool finite = true;
  // The rest is set only when the output asks for log-probabilities.
  float logprob = 0;
  int32_t top_count = 0;                            // min(top_logprobs, vocabulary)
  std::array<TokenLogprob, kMaxTopLogprobs> top{};  // By falling logit, then rising id.
};

}  // namespace reprise
