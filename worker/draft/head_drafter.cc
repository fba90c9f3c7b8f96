#include "worker/draft/head_drafter.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace reprise {
namespace {

// One step of the head, for all requests together.
struct HeadStep {
  StepPlan plan;
  std::vector<int> askers;  // The request of each output.

  // Adds rows that start `depth` guesses past the request's tokens, of which `outputs` guess.
  void Add(int asker, const DraftRequest& request, int depth, std::span<const TokenId> tokens,
           int outputs) {
    const int first = static_cast<int>(request.tokens.size()) - 1 + depth;
    // The head picks as the model will, with the same noise. So at any temperature a guess is right
    // as often as the two sets of logits are close.
    for (int position = first; position < first + outputs; ++position) {
      plan.outputs.push_back({.sequence = static_cast<int32_t>(plan.sequences.size()),
                              .position = position,
                              .reply_start = request.reply_start,
                              .first_bias = static_cast<int32_t>(plan.biases.size()),
                              .bias_count = static_cast<int32_t>(request.biases.size()),
                              .sampling = request.sampling});
      askers.push_back(asker);
    }
    plan.sequences.push_back(
        {first, static_cast<int32_t>(tokens.size()), static_cast<int32_t>(plan.pages.size())});
    plan.tokens.insert(plan.tokens.end(), tokens.begin(), tokens.end());
    plan.pages.insert(plan.pages.end(), request.pages.begin(), request.pages.end());
    plan.biases.insert(plan.biases.end(), request.biases.begin(), request.biases.end());
  }
};

// A step for each guess, which reads the one before.
std::vector<HeadStep> PlanChains(std::span<const DraftRequest> requests) {
  std::vector<HeadStep> steps;
  for (int asker = 0; const DraftRequest& request : requests) {
    steps.resize(std::max<size_t>(steps.size(), request.count));
    for (int depth = 0; depth < request.count; ++depth) {
      const TokenId token = depth == 0 ? request.tokens.back() : kLoggedToken;
      steps[depth].Add(asker, request, depth, {&token, 1}, /*outputs=*/1);
    }
    ++asker;
  }
  return steps;
}

// A block takes all its room, however few guesses are wanted, since it was trained at full length.
std::vector<HeadStep> PlanBlocks(const DraftBlock& block, std::span<const DraftRequest> requests) {
  std::vector<HeadStep> steps(1);
  for (int asker = 0; const DraftRequest& request : requests) {
    std::vector<TokenId> tokens(block.RowsFor(request.room), block.placeholder);
    tokens.front() = request.tokens.back();
    steps[0].Add(asker++, request, /*depth=*/0, tokens, request.count);
  }
  return steps;
}

class HeadDrafter final : public Drafter {
 public:
  HeadDrafter(Runner& runner, const DraftHeadTraits& head) : runner_(runner), block_(head.block) {}

  bool runs_on_device() const override { return true; }

  // Leaves its last step in flight, behind which the caller queues the model's.
  StatusOr<std::vector<Guess>> Propose(std::span<const DraftRequest> requests) override {
    picks_.assign(requests.size(), {});
    for (HeadStep& step : block_ ? PlanBlocks(*block_, requests) : PlanChains(requests)) {
      RETURN_IF_ERROR(runner_.LaunchDraft(step.plan));
      in_flight_.push_back(std::move(step.askers));
      if (in_flight_.size() == kMaxStepsInFlight) RETURN_IF_ERROR(AwaitOldest());
    }
    std::vector<Guess> guesses;
    guesses.reserve(requests.size());
    for (const DraftRequest& request : requests) guesses.emplace_back(request.count, kLoggedToken);
    return guesses;
  }

  Status Complete(std::span<Guess> guesses) override {
    ASSIGN_OR_RETURN(const auto picks, TakePicks());
    for (size_t i = 0; i < guesses.size(); ++i) {
      std::ranges::transform(picks[i], guesses[i].begin(), &Pick::token);
    }
    return OkStatus();
  }

  StatusOr<std::vector<std::vector<Pick>>> TakePicks() {
    while (!in_flight_.empty()) RETURN_IF_ERROR(AwaitOldest());
    return std::exchange(picks_, {});
  }

 private:
  Status AwaitOldest() {
    ASSIGN_OR_RETURN(const std::vector<Pick> picks, runner_.Await());
    for (size_t i = 0; i < picks.size(); ++i) picks_[in_flight_.front()[i]].push_back(picks[i]);
    in_flight_.pop_front();
    return OkStatus();
  }

  Runner& runner_;
  const std::optional<DraftBlock> block_;
  std::deque<std::vector<int>> in_flight_;  // Each step's askers.
  std::vector<std::vector<Pick>> picks_;    // By request.
};

}  // namespace

DrafterFactory HeadDrafters(const DraftHeadTraits& head) {
  return [head](Runner& runner) { return std::make_unique<HeadDrafter>(runner, head); };
}

StatusOr<std::vector<std::vector<Pick>>> PickWithHead(Runner& runner, const DraftHeadTraits& head,
                                                      std::span<const DraftRequest> requests) {
  HeadDrafter drafter(runner, head);
  RETURN_IF_ERROR(drafter.Propose(requests).status());
  return drafter.TakePicks();
}

}  // namespace reprise
