#include "worker/verify/self_check.h"

#include <algorithm>
#include <array>

#include "worker/verify/trial.h"

namespace reprise {
namespace {

constexpr int kReplyTokens = 3;
constexpr int kShortPromptTokens = 24;

// Long enough to resume, if the model's context allows.
int PromptTokens(const EngineOptions& options, const ModelTraits& traits) {
  return std::min(options.grid.chunk_tokens + kShortPromptTokens,
                  traits.max_context - kReplyTokens);
}

}  // namespace

EngineOptions SelfCheckOptions(const EngineOptions& serving, const ModelTraits& traits) {
  EngineOptions options = serving;
  const int chunk_tokens = options.grid.chunk_tokens;
  options.grid.keep_min = chunk_tokens;
  options.prefix_cache = true;
  options.make_drafter = nullptr;
  options.max_context = std::max(options.max_context, PromptTokens(options, traits) + kReplyTokens);
  options.slots = std::max(options.slots, 2);
  // Two sequences of up to three chunks, a spare chunk, and room for both prompts in a step.
  options.step_tokens = std::max(options.step_tokens, 2 * chunk_tokens);
  options.pages = std::max({options.pages, 7 * options.grid.tables() + 2 * options.state_span(),
                            static_cast<int>(options.PagesFor(options.max_context))});
  return options;
}

Status CheckModel(Runner& runner, const ModelTraits& traits, const EngineOptions& options) {
  Trial trial(runner, traits, options);
  const int prompt_tokens = PromptTokens(options, traits);
  const Request probe =
      MakeProbe(/*seed=*/2, prompt_tokens, kReplyTokens, traits.vocabulary, ProbeSampling::kSeeded);
  const Request neighbour = MakeProbe(/*seed=*/1, std::min(kShortPromptTokens, prompt_tokens),
                                      kReplyTokens, traits.vocabulary, ProbeSampling::kSeeded);
  ASSIGN_OR_RETURN(const Answer cold, trial.RunCold(probe));
  ASSIGN_OR_RETURN(const Answer cold_neighbour, trial.RunCold(neighbour));

  ASSIGN_OR_RETURN(const Answer prefilled, trial.RunCold(Resent(neighbour, cold_neighbour)));
  RETURN_IF_ERROR(WithContext(CompareAnswers(prefilled, cold_neighbour), "decoded rows"));

  ASSIGN_OR_RETURN(const std::vector<Answer> batch, trial.Run(std::array{probe, neighbour}, 0));
  REPRISE_CHECK(batch[0].widest_step() == 2);
  RETURN_IF_ERROR(WithContext(CompareAnswers(cold, batch[0]), "batched rows"));
  RETURN_IF_ERROR(WithContext(CompareAnswers(cold_neighbour, batch[1]), "batched rows"));

  ASSIGN_OR_RETURN(const Answer resumed, trial.Run(probe));
  REPRISE_CHECK(resumed.cached_tokens == options.grid.ResumeOffset(prompt_tokens, prompt_tokens));
  return WithContext(CompareAnswers(cold, resumed), "resumed rows");
}

}  // namespace reprise
