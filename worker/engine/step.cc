#include "worker/engine/step.h"

#include <utility>

namespace reprise {

const StepEntry& Step::Add(StepEntry entry, const SequenceRows& rows, const Request& request) {
  entry.first_output = static_cast<int>(plan.outputs.size());
  plan.tokens.insert(plan.tokens.end(), rows.tokens.begin(), rows.tokens.end());
  plan.tokens.insert(plan.tokens.end(), entry.drafts.begin(), entry.drafts.end());

  const int end = entry.first_position + entry.rows;
  for (int position = end - entry.outputs; position < end; ++position) {
    plan.outputs.push_back({.sequence = static_cast<int32_t>(plan.sequences.size()),
                            .position = position,
                            .reply_start = rows.reply_start,
                            .first_bias = static_cast<int32_t>(plan.biases.size()),
                            .bias_count = static_cast<int32_t>(request.biases.size()),
                            .top_logprobs = request.top_logprobs,
                            .sampling = request.sampling,
                            .mask = entry.masked ? masks_owed++ : -1});
  }
  if (entry.outputs > 0) {
    plan.biases.insert(plan.biases.end(), request.biases.begin(), request.biases.end());
  }

  plan.sequences.push_back({.first_position = entry.first_position,
                            .rows = entry.rows,
                            .first_page = static_cast<int32_t>(plan.pages.size())});
  plan.pages.insert(plan.pages.end(), rows.pages.begin(), rows.pages.end());
  return entries.emplace_back(std::move(entry));
}

}  // namespace reprise
