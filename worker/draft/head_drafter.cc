#include "worker/draft/head_drafter.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace reprise {
namespace {

// The head picks as the model will, with the same noise. So at any temperature a guess is right as
// often as the two sets of logits are close.
void AddRow(const DraftRequest& request, int depth, TokenId token, StepPlan& plan) {
  const int position = static_cast<int>(request.tokens.size()) - 1 + depth;
  plan.outputs.push_back({.sequence = static_cast<int32_t>(plan.sequences.size()),
                          .position = position,
                          .reply_start = request.reply_start,
                          .first_bias = static_cast<int32_t>(plan.biases.size()),
                          .bias_count = static_cast<int32_t>(request.biases.size()),
                          .sampling = request.sampling});
  plan.sequences.push_back({position, 1, static_cast<int32_t>(plan.pages.size())});
  plan.tokens.push_back(token);
  plan.pages.insert(plan.pages.end(), request.pages.begin(), request.pages.end());
  plan.biases.insert(plan.biases.end(), request.biases.begin(), request.biases.end());
}

// The step for the picks at `depth`. `order` has the longest request first, so a request has the
// same row in each of its steps.
StepPlan PlanDepth(std::span<const DraftRequest> requests, std::span<const int> order, int depth) {
  StepPlan plan;
  for (int row = 0; row < std::ssize(order) && requests[order[row]].count > depth; ++row) {
    const DraftRequest& request = requests[order[row]];
    AddRow(request, depth, depth == 0 ? request.tokens.back() : PreviousPick(row), plan);
  }
  return plan;
}

class HeadDrafter final : public Drafter {
 public:
  explicit HeadDrafter(Runner& runner) : runner_(runner) {}

  bool runs_on_device() const override { return true; }

  StatusOr<std::vector<Guess>> Propose(std::span<const DraftRequest> requests) override {
    ASSIGN_OR_RETURN(const auto picks, PickWithHead(runner_, requests));
    std::vector<Guess> guesses(picks.size());
    for (size_t i = 0; i < picks.size(); ++i) {
      std::ranges::transform(picks[i], std::back_inserter(guesses[i]), &Pick::token);
    }
    return guesses;
  }

 private:
  Runner& runner_;
};

}  // namespace

std::unique_ptr<Drafter> MakeHeadDrafter(Runner& runner) {
  return std::make_unique<HeadDrafter>(runner);
}

StatusOr<std::vector<std::vector<Pick>>> PickWithHead(Runner& runner,
                                                      std::span<const DraftRequest> requests) {
  std::vector<int> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int index) { return -requests[index].count; });
  const int steps = requests.empty() ? 0 : requests[order.front()].count;

  // Each step is launched before the one before is awaited, and takes its picks on the device.
  std::vector<std::vector<Pick>> picks(requests.size());
  for (int depth = 0; depth <= steps; ++depth) {
    if (depth < steps) RETURN_IF_ERROR(runner.LaunchDraft(PlanDepth(requests, order, depth)));
    if (depth == 0) continue;
    ASSIGN_OR_RETURN(const std::vector<Pick> of_step, runner.Await());
    for (size_t row = 0; row < of_step.size(); ++row) picks[order[row]].push_back(of_step[row]);
  }
  return picks;
}

}  // namespace reprise
