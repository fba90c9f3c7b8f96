#include "worker/verify/self_check.h"

#include <algorithm>
#include <array>

#include "worker/verify/trial.h"

namespace reprise {
namespace {

constexpr int kReplyTokens = 3;
// The run whose bits are the digest. Changing it changes every fingerprint.
constexpr uint64_t kDigestSeed = 1;
constexpr int kDigestPromptTokens = 24;

// Long enough to resume, if the model's context allows.
int PromptTokens(const EngineOptions& options, const ModelTraits& traits) {
  return std::min(options.grid.chunk_tokens + kDigestPromptTokens,
                  traits.max_context - kReplyTokens);
}

// An MTP layer's rows are left out, since no drafter is part of the fingerprint.
Sha256Digest DigestOf(const Answer& answer, const ModelTraits& traits) {
  Sha256 digest;
  for (int position = 0; position < std::ssize(answer.kv.origins); ++position) {
    for (int layer = 0; layer < traits.layers; ++layer) {
      digest.AddInteger(answer.kv.Hash(position, layer));
    }
  }
  for (const Pick& pick : answer.picks) {
    digest.AddInteger(pick.logits_hash).AddInteger(pick.token).AddInteger(BitsOf(pick.logprob));
  }
  return digest.Finish();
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
  // Two sequences of up to three pages, a spare page, and room for both prompts in a step.
  options.pages = std::max(options.pages, 7);
  options.step_tokens = std::max(options.step_tokens, 2 * chunk_tokens);
  return options;
}

StatusOr<Sha256Digest> CheckModel(Runner& runner, const ModelTraits& traits,
                                  const EngineOptions& options) {
  Trial trial(runner, traits, options);
  const int prompt_tokens = PromptTokens(options, traits);
  const Request probe = MakeProbe(kDigestSeed + 1, prompt_tokens, kReplyTokens, traits.vocabulary,
                                  ProbeSampling::kSeeded);
  const Request neighbour = MakeProbe(kDigestSeed, std::min(kDigestPromptTokens, prompt_tokens),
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
  RETURN_IF_ERROR(WithContext(CompareAnswers(cold, resumed), "resumed rows"));
  return DigestOf(cold_neighbour, traits);
}

}  // namespace reprise
