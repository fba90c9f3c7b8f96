#include "kernels/contract/step_plan.h"

#include <algorithm>

#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

// Whether [first, first + count) lies in [0, limit).
bool Within(int64_t first, int64_t count, int64_t limit) {
  return first >= 0 && count >= 0 && first + count <= limit;
}

Status CheckSequences(const StepPlan& plan, const ProgramSpec& spec) {
  const int page_tokens = spec.page_tokens;
  int64_t rows = 0;
  for (const StepSequence& sequence : plan.sequences) {
    if (sequence.rows < 1 || !Within(sequence.first_position, sequence.rows, spec.max_context)) {
      return Internal("a step has {} rows from position {}, and the context holds {}",
                      sequence.rows, sequence.first_position, spec.max_context);
    }
    if (spec.shapes.latent && sequence.first_position < spec.shapes.latent->first_key) {
      return Internal("a step has a row at position {}, which has no key", sequence.first_position);
    }
    const int pages = (sequence.first_position + sequence.rows - 1) / page_tokens + 1;
    if (!Within(sequence.first_page, pages, TableStride(plan, spec))) {
      return Internal("a page table from entry {} lacks its {} pages", sequence.first_page, pages);
    }
    if (sequence.adapter != kNoAdapter &&
        !Within(sequence.adapter, 1, spec.adapter_bytes / kAdapterAlignment)) {
      return Internal("an adapter at place {} of {} bytes", sequence.adapter, spec.adapter_bytes);
    }
    rows += sequence.rows;
  }
  if (rows != std::ssize(plan.tokens)) {
    return Internal("a step has {} rows and {} tokens", rows, plan.tokens.size());
  }
  for (const int32_t page : plan.pages) {
    if (!Within(page, 1, spec.pages)) return Internal("page {} of {}", page, spec.pages);
  }
  return OkStatus();
}

bool IsSound(const StateRun& run, const StepSequence& sequence, const StatePlan& plan,
             const ProgramSpec& spec) {
  const auto lies_in = [&](StateAt state, int first, int last) {
    return state.position >= first && state.position <= last && state.position % kStateBlock == 0 &&
           Within(state.first_page, state.position > 0 ? spec.state_pages : 0,
                  std::ssize(plan.pages));
  };
  const int first = sequence.first_position;
  if (!lies_in(run.start, std::max(first - kRecentRows + 1, 0), first) ||
      !Within(run.first_recent_page, spec.recent_pages, std::ssize(plan.pages)) ||
      !Within(run.first_save, run.saves, std::ssize(plan.saves))) {
    return false;
  }
  int earliest = std::max(run.start.position, kStateBlock);
  for (const StateAt save : std::span(plan.saves).subspan(run.first_save, run.saves)) {
    if (!lies_in(save, earliest, first + sequence.rows)) return false;
    earliest = save.position;
  }
  return true;
}

Status CheckStates(const StepPlan& plan, const ProgramSpec& spec) {
  const StatePlan& states = plan.states;
  if (states.runs.size() != (spec.state_pages > 0 ? plan.sequences.size() : 0) ||
      states.saves.size() > states.runs.size() * kMostSavedStates ||
      std::ssize(states.pages) > MostStatePages(spec)) {
    return Internal("a step of {} sequences starts from {} states and saves {}, in {} pages",
                    plan.sequences.size(), states.runs.size(), states.saves.size(),
                    states.pages.size());
  }
  for (size_t i = 0; i < states.runs.size(); ++i) {
    if (IsSound(states.runs[i], plan.sequences[i], states, spec)) continue;
    return Internal("{} rows from position {} do not fit their states, which start at {}",
                    plan.sequences[i].rows, plan.sequences[i].first_position,
                    states.runs[i].start.position);
  }
  for (const int32_t page : states.pages) {
    if (!Within(page, 1, spec.pages)) return Internal("page {} of {}", page, spec.pages);
  }
  return OkStatus();
}

Status CheckOutputs(const StepPlan& plan, const ProgramSpec& spec) {
  for (int masks = 0; const StepOutput& output : plan.outputs) {
    if (output.mask != -1 && output.mask != masks++) {
      return Internal("an output has mask {} in place of {}", output.mask, masks - 1);
    }
    if (output.mask != -1 && &output - plan.outputs.data() >= spec.max_outputs) {
      return Internal("an output past the first {} has a mask", spec.max_outputs);
    }
    if (output.given != -1 && !Within(output.given, 1, spec.vocabulary)) {
      return Internal("an output scores token {}", output.given);
    }
    if (!Within(output.sequence, 1, std::ssize(plan.sequences))) {
      return Internal("an output of sequence {} of {}", output.sequence, plan.sequences.size());
    }
    const StepSequence& sequence = plan.sequences[output.sequence];
    if (!Within(output.position - sequence.first_position, 1, sequence.rows)) {
      return Internal("an output at position {}, which the step does not run", output.position);
    }
    if (spec.pick_log != nullptr &&
        sequence.first_page + (output.position + 1) / spec.page_tokens >= TableStride(plan, spec)) {
      return Internal("no page can log the pick after position {}", output.position);
    }
    if (!Within(output.first_bias, output.bias_count, std::ssize(plan.biases)) ||
        output.top_logprobs > kMaxTopLogprobs) {
      return Internal("an output with {} biases from entry {} and {} top log-probabilities",
                      output.bias_count, output.first_bias, output.top_logprobs);
    }
  }
  for (const LogitBias& bias : plan.biases) {
    if (!Within(bias.id, 1, spec.vocabulary)) return Internal("a bias on token {}", bias.id);
  }
  return OkStatus();
}

}  // namespace

Status CheckPlan(const StepPlan& plan, const ProgramSpec& spec, int previous_outputs) {
  const int64_t table_entries = (spec.max_context - 1) / spec.page_tokens + 1;
  if (plan.sequences.empty() || std::ssize(plan.sequences) > spec.max_sequences ||
      std::ssize(plan.tokens) > spec.max_rows || std::ssize(plan.outputs) > spec.most_outputs() ||
      std::ssize(plan.pages) > spec.max_sequences * table_entries * spec.tables ||
      std::ssize(plan.pages) % spec.tables != 0 ||
      std::ssize(plan.biases) > int64_t{spec.max_outputs} * kMaxLogitBiases) {
    return Internal(
        "a step of {} sequences, {} rows, {} outputs, {} pages and {} biases is outside its "
        "program's limits",
        plan.sequences.size(), plan.tokens.size(), plan.outputs.size(), plan.pages.size(),
        plan.biases.size());
  }
  for (const TokenId token : plan.tokens) {
    if (token == kLoggedToken || (token >= 0 && token == spec.placeholder)) continue;
    if (token < -previous_outputs || token >= spec.vocabulary) {
      return Internal("token {} is neither in the vocabulary nor a previous pick", token);
    }
  }
  RETURN_IF_ERROR(CheckSequences(plan, spec));
  RETURN_IF_ERROR(CheckStates(plan, spec));
  return CheckOutputs(plan, spec);
}

int CountMasks(const StepPlan& plan) {
  return static_cast<int>(
      std::ranges::count_if(plan.outputs, [](const StepOutput& each) { return each.mask >= 0; }));
}

Status CheckMasks(std::span<const uint32_t> masks, int count, int vocabulary) {
  const int64_t words = MaskWords(vocabulary);
  if (count == 0 || std::ssize(masks) != count * words) {
    return Internal("a step that waits for {} masks was given {} words", count, masks.size());
  }
  for (int mask = 0; mask < count; ++mask) {
    if (!AllowsAny(masks.subspan(mask * words, words), vocabulary)) {
      return Internal("mask {} allows no id", mask);
    }
  }
  return OkStatus();
}

bool HasAdapters(const StepPlan& plan) {
  return std::ranges::any_of(plan.sequences,
                             [](const StepSequence& each) { return each.adapter != kNoAdapter; });
}

std::vector<int32_t> AdaptersOfRows(const StepPlan& plan) {
  std::vector<int32_t> adapters;
  for (const StepSequence& sequence : plan.sequences) {
    adapters.insert(adapters.end(), sequence.rows, sequence.adapter);
  }
  return adapters;
}

std::vector<int32_t> AdaptersOfOutputs(const StepPlan& plan) {
  std::vector<int32_t> adapters(plan.outputs.size());
  std::ranges::transform(plan.outputs, adapters.begin(), [&](const StepOutput& output) {
    return plan.sequences[output.sequence].adapter;
  });
  return adapters;
}

std::vector<int32_t> OutputRows(const StepPlan& plan) {
  std::vector<int32_t> first_rows;
  first_rows.reserve(plan.sequences.size());
  int32_t row = 0;
  for (const StepSequence& sequence : plan.sequences) {
    first_rows.push_back(row);
    row += sequence.rows;
  }
  std::vector<int32_t> rows(plan.outputs.size());
  std::ranges::transform(plan.outputs, rows.begin(), [&](const StepOutput& output) {
    return first_rows[output.sequence] + output.position -
           plan.sequences[output.sequence].first_position;
  });
  return rows;
}

std::vector<RecurrentSequence> RecurrentSequences(const StepPlan& plan) {
  std::vector<RecurrentSequence> sequences;
  sequences.reserve(plan.states.runs.size());
  for (int32_t row = 0; const StateRun& run : plan.states.runs) {
    const StepSequence& own = plan.sequences[sequences.size()];
    sequences.push_back({row, own.first_position, own.first_position + own.rows, run});
    row += own.rows;
  }
  return sequences;
}

}  // namespace reprise
