#include "tests/worker/engine/fake_runner.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

Pick PickFrom(uint64_t row, TokenId token, int position, int reply_start,
              const SamplingParams& sampling) {
  if (token == FakeRunner::kPoison) return {.finite = false};
  const uint64_t draw = Mix64(row + NoiseKey(sampling, position + 1) + reply_start);
  const bool loops = sampling.choice_index == FakeRunner::kLoopingChoice && draw % 16 != 0;
  return {.logits_hash = row,
          .token = static_cast<TokenId>(loops ? position % 5 : draw % FakeRunner::kPoison)};
}

class LateCopyQueue final : public CopyQueue {
 public:
  LateCopyQueue(CopyDirection direction, const bool& held) : direction_(direction), held_(held) {}

  Status Start(std::span<const StridedCopy> batch) override {
    batches_.emplace_back(batch.begin(), batch.end());
    return OkStatus();
  }

  StatusOr<int64_t> CountFinished() override {
    if (held_ || batches_.empty() || Mix64(++polls_) % 3 != 0) return finished_;
    for (const StridedCopy& copy : batches_.front()) {
      if (direction_ == CopyDirection::kToHost) {
        std::memcpy(copy.host, copy.device, copy.row_bytes);
      } else {
        std::memcpy(copy.device, copy.host, copy.row_bytes);
      }
    }
    batches_.pop_front();
    return ++finished_;
  }

 private:
  const CopyDirection direction_;
  const bool& held_;
  std::deque<std::vector<StridedCopy>> batches_;
  int64_t polls_ = 0;
  int64_t finished_ = 0;
};

}  // namespace

FakeRunner::FakeRunner(const RunnerLimits& limits, bool drafter_state, const CacheGrid& grid)
    : spec_{.page_tokens = limits.page_tokens,
            .pages = limits.pages,
            .vocabulary = kTraits.vocabulary,
            .max_context = limits.max_context,
            .max_rows = limits.max_rows,
            .max_sequences = limits.max_sequences,
            .max_outputs = limits.max_outputs,
            .tables = grid.tables(),
            .state_pages = grid.states.tables,
            .recent_pages = grid.states.recent_pages,
            .samples_in_blocks = true},
      windows_(grid.windows),
      cache_(limits.pages * limits.page_tokens),
      drafter_state_(drafter_state ? limits.pages : 0) {}

ModelTraits FakeRunner::traits() const {
  ModelTraits traits = kTraits;
  traits.windows = windows_;
  traits.states = {.parts = spec_.state_pages > 0,
                   .state_bytes = spec_.state_pages * StateMemory::kPieceAlignment,
                   .recent_bytes = spec_.recent_pages * StateMemory::kPieceAlignment};
  return traits;
}

std::vector<Pick> FakeRunner::Expected(const Request& request, int count) {
  std::vector<TokenId> tokens = request.prompt;
  tokens.insert(tokens.end(), request.generated.begin(), request.generated.end());
  std::vector<Pick> picks;
  uint64_t earlier_rows = 0;
  for (int position = 0; std::ssize(picks) < count; ++position) {
    const uint64_t row = RandomBits(earlier_rows, tokens[position]);
    earlier_rows += row;
    if (position + 1 < std::ssize(tokens)) continue;
    picks.push_back(
        PickFrom(row, tokens[position], position, request.prompt.size(), request.sampling));
    tokens.push_back(picks.back().token);
  }
  return picks;
}

Status FakeRunner::Launch(const StepPlan& plan) {
  if (steps_in_flight() == kMaxStepsInFlight) return Internal("too many steps in flight");
  if (masks_owed_ > 0) return Internal("the step before lacks its masks");
  RETURN_IF_ERROR(CheckPlan(plan, spec_, last_picks_.size()));
  const int page_tokens = spec_.page_tokens;
  std::vector<TokenId> tokens;
  std::vector<uint64_t> rows;
  for (const StepSequence& sequence : plan.sequences) {
    uint64_t earlier_rows = 0;
    for (int position = 0; position < sequence.first_position + sequence.rows; ++position) {
      const int page = plan.pages[sequence.first_page + position / page_tokens];
      uint64_t& row = cache_[page * page_tokens + position % page_tokens];
      if (position >= sequence.first_position) {
        const TokenId token = plan.tokens[tokens.size()];
        tokens.push_back(token < 0 ? last_picks_[PreviousPick(token)].token : token);
        row = rows.emplace_back(RandomBits(earlier_rows, tokens.back()));
      }
      earlier_rows += row;
      if (drafter_state_.empty() || (position + 1) % page_tokens != 0) continue;
      if (position >= sequence.first_position) drafter_state_[page] = ~row;
      if (drafter_state_[page] != ~row) return Internal("page {} lacks its drafter's state", page);
    }
    RETURN_IF_ERROR(RunWindows(plan, sequence));
  }
  for (size_t i = 0; i < plan.states.runs.size(); ++i) {
    RETURN_IF_ERROR(RunStates(plan, plan.sequences[i], plan.states.runs[i]));
  }
  last_picks_.clear();
  for (const int row : OutputRows(plan)) {
    const StepOutput& output = plan.outputs[last_picks_.size()];
    last_picks_.push_back(
        PickFrom(rows[row], tokens[row], output.position, output.reply_start, output.sampling));
    if (output.given >= 0) last_picks_.back().token = output.given;
  }
  results_.push_back(last_picks_);
  plans_.push_back(plan);
  masks_owed_ = CountMasks(plan);
  return OkStatus();
}

Status FakeRunner::RunWindows(const StepPlan& plan, const StepSequence& sequence) {
  const int page_tokens = spec_.page_tokens;
  const auto row = [&](int table, int position) -> uint64_t& {
    const int entry =
        table * TableStride(plan, spec_) + sequence.first_page + position / page_tokens;
    return cache_[plan.pages[entry] * page_tokens + position % page_tokens];
  };
  for (int table = 1; table < spec_.tables; ++table) {
    for (int position = std::max(sequence.first_position - windows_.window + 1, 0);
         position < sequence.first_position + sequence.rows; ++position) {
      if (position >= sequence.first_position) row(table, position) = row(0, position) + table;
      if (row(table, position) != row(0, position) + table) {
        return Internal("table {} lacks the row of position {}", table, position);
      }
    }
  }
  return OkStatus();
}

Status FakeRunner::RunStates(const StepPlan& plan, const StepSequence& sequence,
                             const StateRun& run) {
  const int page_tokens = spec_.page_tokens;
  const auto word = [&](const int32_t* pages, int index) -> uint64_t& {
    return cache_[pages[index / page_tokens] * page_tokens + index % page_tokens];
  };
  const int32_t* const rows = &plan.pages[sequence.first_page];
  const auto state = [&](StateAt at, int table) {
    uint64_t sum = table;
    for (int position = 0; position < at.position; ++position) sum += word(rows, position);
    return std::pair(&word(&plan.states.pages[at.first_page + table], 0), sum);
  };
  for (int table = 0; table < spec_.state_pages && run.start.position > 0; ++table) {
    if (const auto [held, sum] = state(run.start, table); *held != sum) {
      return Internal("page {} of the state at {} is wrong", table, run.start.position);
    }
  }
  for (int position = run.start.position; position < sequence.first_position + sequence.rows;
       ++position) {
    uint64_t& recent = word(&plan.states.pages[run.first_recent_page], position % kRecentRows);
    if (position >= sequence.first_position) recent = word(rows, position);
    if (recent != word(rows, position)) return Internal("recent row {} is wrong", position);
  }
  for (const StateAt save : std::span(plan.states.saves).subspan(run.first_save, run.saves)) {
    for (int table = 0; table < spec_.state_pages; ++table) {
      const auto [held, sum] = state(save, table);
      *held = sum;
    }
  }
  return OkStatus();
}

Status FakeRunner::SupplyMasks(std::span<const uint32_t> masks) {
  RETURN_IF_ERROR(CheckMasks(masks, std::exchange(masks_owed_, 0), kTraits.vocabulary));
  for (size_t i = 0; i < last_picks_.size(); ++i) {
    const int mask = plans_.back().outputs[i].mask;
    TokenId& token = last_picks_[i].token;
    while (mask >= 0 && !IsAllowed(&masks[mask * MaskWords(kTraits.vocabulary)], token)) {
      token = (token + 1) % kTraits.vocabulary;
    }
  }
  results_.back() = last_picks_;
  return OkStatus();
}

StatusOr<std::vector<Pick>> FakeRunner::Await() {
  if (failed_) return Internal("the card fell off the bus");
  if (results_.empty()) return Internal("no step is in flight");
  if (results_.size() == 1 && masks_owed_ > 0) return Internal("the step lacks its masks");
  std::vector<Pick> picks = std::move(results_.front());
  results_.pop_front();
  return picks;
}

StatusOr<std::vector<Bf16>> FakeRunner::ReadKv(int, int page) {
  if (!results_.empty()) return Internal("a step is in flight");
  std::vector<Bf16> rows(spec_.page_tokens * sizeof(uint64_t) / sizeof(Bf16));
  std::memcpy(rows.data(), &cache_[page * spec_.page_tokens], rows.size() * sizeof(Bf16));
  return rows;
}

StatusOr<std::vector<PageRegion>> FakeRunner::PageRegions() const {
  auto& self = const_cast<FakeRunner&>(*this);
  std::vector<PageRegion> regions(spec_.tables + spec_.state_pages);
  for (int table = 0; PageRegion& region : regions) {
    region = {.backend = &self,
              .first_page = reinterpret_cast<std::byte*>(self.cache_.data()),
              .row_bytes = spec_.page_tokens * int64_t{sizeof(uint64_t)},
              .table = table++};
  }
  if (drafter_state_.empty()) return regions;
  regions.push_back({.backend = &self,
                     .first_page = reinterpret_cast<std::byte*>(self.drafter_state_.data()),
                     .row_bytes = sizeof(uint64_t),
                     .image_offset = regions[0].row_bytes,
                     .drafter = true});
  return regions;
}

StatusOr<Buffer> FakeRunner::AllocatePinned(int64_t bytes) {
  return Buffer(static_cast<std::byte*>(std::calloc(bytes, 1)), std::free);
}

StatusOr<std::unique_ptr<CopyQueue>> FakeRunner::MakeCopyQueue(CopyDirection direction) {
  return std::make_unique<LateCopyQueue>(direction, copies_held_);
}

}  // namespace reprise
