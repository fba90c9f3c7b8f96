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

void Step::Seal() {
  for (const std::vector<int32_t>& table : std::exchange(window_tables, {})) {
    plan.pages.insert(plan.pages.end(), table.begin(), table.end());
  }
}

}  // namespace reprise
