#include "kernels/cpu/sampler.h"

#include <bit>
#include <vector>

#include "kernels/contract/token_mask.h"

namespace reprise::cpu {
namespace {

// Masses are below 2^63, and the signed conversion is the cheap one.
uint64_t Whole(float mass) { return static_cast<int64_t>(mass); }

void Penalise(std::span<float> scores, const StepOutput& output, std::span<const TokenId> history) {
  std::vector<int> reply_counts(scores.size());
  for (size_t i = output.reply_start; i < history.size(); ++i) ++reply_counts[history[i]];
  constexpr int kDone = -1;
  for (const TokenId id : history) {
    const int count = std::exchange(reply_counts[id], kDone);
    if (count != kDone) scores[id] = Penalised(scores[id], true, count, output.sampling);
  }
}

// The highest z at which `weight(id)`, summed from the top down to it, reaches `wanted`. Finds the
// bits of its magnitude a digit at a time, for no z is positive.
template <typename WeightOf>
float Cutoff(std::span<const float> z, uint64_t wanted, WeightOf weight) {
  constexpr int kDigitBits = 11;
  constexpr uint32_t kDigits = 1 << kDigitBits;
  uint32_t found = 0;
  for (const int shift : {2 * kDigitBits, kDigitBits, 0}) {
    found <<= kDigitBits;
    std::array<uint64_t, kDigits> weights{};
    for (size_t id = 0; id < z.size(); ++id) {
      const uint32_t digit = ((BitsOf(z[id]) & 0x7FFFFFFF) >> shift) - found;
      if (digit < kDigits) weights[digit] += weight(id);
    }
    for (const uint64_t* next = weights.data(); *next < wanted; ++next, ++found) wanted -= *next;
  }
  return -FloatFromBits(found);
}

float LowestKept(const Routines& routines, std::span<const float> z, const SamplingParams& params) {
  float floor = -INFINITY;
  if (params.top_k > 0 && params.top_k < std::ssize(z)) {
    floor = Cutoff(z, params.top_k, [](size_t) { return 1; });
  }
  if (params.top_p < 1) {
    std::vector<float> masses(z.size());
    routines.weigh(z, masses.data());
    uint64_t kept = 0;
    for (size_t id = 0; id < z.size(); ++id) kept += z[id] >= floor ? Whole(masses[id]) : 0;
    floor = Cutoff(z, TopPMass(params.top_p, kept), [&](size_t id) { return Whole(masses[id]); });
  }
  return params.min_p > 0 ? std::max(floor, MinPFloor(params.min_p)) : floor;
}

TokenId Draw(std::span<const float> z, float floor, uint64_t noise_key) {
  TokenId winner = 0;
  float best = kLeastGumbelNoise;  // The id whose z is 0 beats this.
  for (TokenId id = 0; id < std::ssize(z); ++id) {
    if (z[id] < floor) continue;
    // Noise is below -ln v, and v is at least 2^-(leading zeros + 1). That rules out nearly every
    // id without a logarithm. The factor is ln 2, rounded well up.
    const uint64_t bits = RandomBits(noise_key, id);
    if (z[id] + 0.7F * static_cast<float>(std::countl_zero(bits) + 1) <= best) continue;
    const float noisy = z[id] + GumbelOfBits(bits);
    if (noisy > best) {
      best = noisy;
      winner = id;
    }
  }
  return winner;
}

void AddLogProbabilities(const Routines& routines, std::span<const float> logits, float best,
                         int top_count, Pick& pick) {
  std::vector<float> masses(logits.size());
  routines.temper(logits, best, 1, masses.data());
  routines.weigh(masses, masses.data());
  uint64_t total = 0;
  for (const float mass : masses) total += Whole(mass);
  pick.logprob = LogProbability(logits[pick.token], best, total);

  pick.top_count = std::min(top_count, static_cast<int>(logits.size()));
  if (pick.top_count == 0) return;
  // An insertion sort of the best so far, which hold logits until the end.
  const std::span top = std::span(pick.top).first(pick.top_count);
  std::ranges::fill(top, TokenLogprob{0, -INFINITY});
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] <= top.back().logprob) continue;
    auto place = top.end() - 1;
    for (; place != top.begin() && place[-1].logprob < logits[id]; --place) *place = place[-1];
    *place = {id, logits[id]};
  }
  for (TokenLogprob& each : top) each.logprob = LogProbability(each.logprob, best, total);
}

int PlaceOf(std::span<const float> logits, TokenId token) {
  int place = 0;
  for (const float logit : logits.first(token + 1)) place += logit >= logits[token] ? 1 : 0;
  for (const float logit : logits.subspan(token + 1)) place += logit > logits[token] ? 1 : 0;
  return place;
}

}  // namespace

Pick SampleRow(const Routines& routines, std::span<const float> logits, const StepOutput& output,
               std::span<const TokenId> history, std::span<const LogitBias> biases,
               const uint32_t* mask) {
  const SamplingParams& params = output.sampling;
  std::vector<float> scores(logits.begin(), logits.end());
  if (!history.empty()) Penalise(scores, output, history);
  for (const LogitBias& bias : biases) scores[bias.id] += bias.bias;
  const Extremes of_logits = routines.scan(logits);
  Extremes of_scores = routines.scan(scores);
  if (!of_logits.finite || !of_scores.finite) return {.finite = false};
  if (mask != nullptr) {
    for (TokenId id = 0; id < std::ssize(scores); ++id) {
      scores[id] = IsAllowed(mask, id) ? scores[id] : -INFINITY;
    }
    of_scores = routines.scan(scores);
  }

  Pick pick;
  pick.logits_hash = routines.hash(logits);
  if (output.given >= 0) {
    pick.token = output.given;
  } else if (params.temperature == 0) {
    pick.token =
        static_cast<TokenId>(std::ranges::find(scores, of_scores.highest) - scores.begin());
  } else {
    routines.temper(scores, of_scores.highest, params.temperature, scores.data());
    pick.token =
        Draw(scores, LowestKept(routines, scores, params), NoiseKey(params, output.position + 1));
  }
  if (output.top_logprobs >= 0) {
    AddLogProbabilities(routines, logits, of_logits.highest, output.top_logprobs, pick);
    if (output.given >= 0) pick.rank = PlaceOf(logits, output.given);
  }
  return pick;
}

}  // namespace reprise::cpu
