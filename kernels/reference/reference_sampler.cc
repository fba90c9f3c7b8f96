#include "kernels/reference/reference_sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "kernels/contract/token_mask.h"
#include "kernels/numerics/ranking.h"

namespace reprise {
namespace {

std::vector<float> Scores(std::span<const float> logits, const StepOutput& output,
                          std::span<const TokenId> history, std::span<const LogitBias> biases) {
  std::vector<float> scores(logits.begin(), logits.end());
  if (output.sampling.HasPenalties()) {
    std::vector<bool> seen(logits.size());
    std::vector<int> reply_counts(logits.size());
    for (int position = 0; position < std::ssize(history); ++position) {
      seen[history[position]] = true;
      if (position >= output.reply_start) ++reply_counts[history[position]];
    }
    for (size_t id = 0; id < logits.size(); ++id) {
      scores[id] = Penalised(logits[id], seen[id], reply_counts[id], output.sampling);
    }
  }
  for (const LogitBias& bias : biases) scores[bias.id] += bias.bias;
  return scores;
}

TokenId FirstHighest(std::span<const float> values) {
  return static_cast<TokenId>(std::ranges::max_element(values) - values.begin());
}

float LowestKept(std::vector<float> z, const SamplingParams& params) {
  float floor = -INFINITY;
  if (params.top_k > 0 || params.top_p < 1) std::ranges::sort(z, std::greater());
  if (params.top_k > 0 && params.top_k < std::ssize(z)) floor = z[params.top_k - 1];
  if (params.top_p < 1) {
    uint64_t kept = 0;
    for (const float value : z) kept += value >= floor ? Mass(value) : 0;
    const uint64_t wanted = TopPMass(params.top_p, kept);
    uint64_t mass = 0;
    for (size_t i = 0; mass < wanted; ++i) {
      mass += Mass(z[i]);
      floor = z[i];
    }
  }
  return params.min_p > 0 ? std::max(floor, MinPFloor(params.min_p)) : floor;
}

TokenId Draw(std::vector<float> z, const StepOutput& output) {
  const float best = std::ranges::max(z);
  for (float& value : z) value = Tempered(value, best, output.sampling.temperature);
  const float floor = LowestKept(z, output.sampling);
  const uint64_t key = NoiseKey(output.sampling, output.position + 1);
  for (TokenId id = 0; id < std::ssize(z); ++id) {
    z[id] = z[id] >= floor ? z[id] + GumbelNoise(key, id) : -INFINITY;
  }
  return FirstHighest(z);
}

void AddLogProbabilities(std::span<const float> logits, int top_count, Pick& pick) {
  const float best = std::ranges::max(logits);
  uint64_t total = 0;
  for (const float logit : logits) total += Mass(logit - best);
  pick.logprob = LogProbability(logits[pick.token], best, total);

  pick.top_count = std::min(top_count, static_cast<int>(logits.size()));
  std::vector<float> unlisted(logits.begin(), logits.end());
  for (int i = 0; i < pick.top_count; ++i) {
    const TokenId id = FirstHighest(unlisted);
    pick.top[i] = {id, LogProbability(logits[id], best, total)};
    unlisted[id] = -INFINITY;
  }
}

}  // namespace

Pick ReferenceSample(std::span<const float> logits, const StepOutput& output,
                     std::span<const TokenId> history, std::span<const LogitBias> biases,
                     const uint32_t* mask) {
  std::vector<float> scores = Scores(logits, output, history, biases);
  if (!std::ranges::all_of(logits, IsFinite) || !std::ranges::all_of(scores, IsFinite)) {
    return {.finite = false};
  }
  Pick pick;
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    pick.logits_hash += LogitHashTerm(id, logits[id]);
    if (mask != nullptr && !IsAllowed(mask, id)) scores[id] = -INFINITY;
  }
  pick.token = output.sampling.temperature == 0 ? FirstHighest(scores) : Draw(scores, output);
  if (output.given >= 0) pick.token = output.given;
  if (output.top_logprobs < 0) return pick;
  AddLogProbabilities(logits, output.top_logprobs, pick);
  for (TokenId id = 0; output.given >= 0 && id < std::ssize(logits); ++id) {
    pick.rank += RankOf(logits[id], id) >= RankOf(logits[pick.token], pick.token) ? 1 : 0;
  }
  return pick;
}

}  // namespace reprise
