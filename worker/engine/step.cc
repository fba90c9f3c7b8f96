#include "worker/engine/step.h"

#include <utility>

namespace reprise {

const StepEntry& Step::Add(StepEntry entry, const SequenceRows& rows, const Request& request) {
  plan.tokens.insert(plan.tokens.end(), rows.tokens.begin(), rows.tokens.end());
  plan.tokens.insert(plan.tokens.end(), entry.drafts.begin(), entry.drafts.end());

  StepOutput output = {.sequence = static_cast<int32_t>(plan.sequences.size()),
                       .reply_start = rows.reply_start,
                       .first_bias = static_cast<int32_t>(plan.biases.size()),
                       .bias_count = static_cast<int32_t>(request.biases.size()),
                       .top_logprobs = request.top_logprobs,
                       .sampling = request.sampling};
  AddGiven(entry.given, output, rows, request);
  entry.first_output = static_cast<int>(plan.outputs.size());
  const int end = entry.first_position + entry.rows;
  for (output.position = end - entry.outputs; output.position < end; ++output.position) {
    output.mask = entry.masked ? masks_owed++ : -1;
    plan.outputs.push_back(output);
  }
  if (entry.outputs > 0 || entry.given.positions.size() > 0) {
    plan.biases.insert(plan.biases.end(), request.biases.begin(), request.biases.end());
  }

  plan.sequences.push_back({.first_position = entry.first_position,
                            .rows = entry.rows,
                            .first_page = static_cast<int32_t>(plan.pages.size())});
  plan.pages.insert(plan.pages.end(), rows.pages.begin(), rows.pages.end());
  window_tables.resize(rows.windows.tables());
  for (int table = 1; std::vector<int32_t>& entries_of_table : window_tables) {
    // In place of pages that it has given back stand its own from the first table, which are
    // finite, and which nothing writes.
    const int first = rows.windows.first();
    entries_of_table.insert(entries_of_table.end(), rows.pages.begin(), rows.pages.begin() + first);
    for (int chunk = first; chunk < std::ssize(rows.pages); ++chunk) {
      entries_of_table.push_back(rows.windows.PageOf(chunk, table));
    }
    ++table;
  }
  return entries.emplace_back(std::move(entry));
}

void Step::AddGiven(GivenRows& given, StepOutput output, const SequenceRows& rows,
                    const Request& request) {
  const bool scores = !request.check_from;
  if (scores) output = {.sequence = output.sequence, .top_logprobs = request.score_top_logprobs};
  std::vector<StepOutput>& outputs = given.masks.empty() ? unmasked_given : plan.outputs;
  given.first_output = static_cast<int>(outputs.size());
  for (output.position = given.positions.begin; output.position < given.positions.end;
       ++output.position) {
    if (scores) output.given = rows.transcript[output.position + 1];
    if (!given.masks.empty()) output.mask = masks_owed++;
    outputs.push_back(output);
  }
}

void Step::Seal() {
  for (StepEntry& entry : entries) {
    if (entry.given.masks.empty())
      entry.given.first_output += static_cast<int>(plan.outputs.size());
  }
  plan.outputs.insert(plan.outputs.end(), unmasked_given.begin(), unmasked_given.end());
  unmasked_given = {};
  for (const std::vector<int32_t>& table : std::exchange(window_tables, {})) {
    plan.pages.insert(plan.pages.end(), table.begin(), table.end());
  }
}

}  // namespace reprise
