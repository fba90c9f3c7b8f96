// The definition of sampling. From equal logits every backend picks the same token and reports the
// same log-probabilities, because each sum over the vocabulary is a sum of integers.
//
//  1. score = Penalised(logit, ...), plus the id's bias if it has one. An id that the output's mask
//     does not allow then gets the score minus infinity.
//  2. At temperature 0 the highest score wins.
//  3. Otherwise z = Tempered(score, highest score, temperature), and each filter that is on sets a
//     lowest z to keep. Equal values are kept or dropped together.
//       top-k: the k-th highest z.
//       top-p: the highest z at which Mass(), summed from the top down to it, reaches
//              TopPMass(p, the mass that top-k kept).
//       min-p: MinPFloor(min_p).
//  4. Among the ids kept, the highest z + GumbelNoise(NoiseKey(...), id) wins.
//
// Ties go to the lower id.
#pragma once

#include "kernels/numerics/elementary.h"

namespace reprise {

// The defaults are greedy and neutral. Ranges are checked before a request reaches a backend.
struct SamplingParams {
  float temperature = 0;         // 0, or at least 1e-6.
  int32_t top_k = 0;             // 0 keeps all.
  float top_p = 1;               // In [0, 1]. The best id is always kept.
  float min_p = 0;               // In [0, 1].
  float repetition_penalty = 1;  // In [0.01, 100]. Counts the prompt and the reply.
  float presence_penalty = 0;    // In [-2, 2]. Counts the reply.
  float frequency_penalty = 0;   // In [-2, 2]. Counts the reply.
  uint32_t choice_index = 0;
  uint64_t seed = 0;

  REPRISE_HOST_DEVICE bool HasPenalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

// A row's logits hash is the wrapping sum of this over the vocabulary.
REPRISE_HOST_DEVICE inline uint64_t LogitHashTerm(int32_t id, float logit) {
  return Mix64((static_cast<uint64_t>(id + 1) << 32) | BitsOf(logit));
}

// `seen`: the id occurs in the prompt or the reply so far. `reply_count`: how often in the reply.
REPRISE_HOST_DEVICE inline float Penalised(float logit, bool seen, int reply_count,
                                           const SamplingParams& params) {
  if (!seen) return logit;
  logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
  if (reply_count == 0) return logit;
  return fmaf(-params.frequency_penalty, static_cast<float>(reply_count), logit) -
         params.presence_penalty;
}

// At most 0: the log of an id's odds against the best id.
REPRISE_HOST_DEVICE inline float Tempered(float score, float best_score, float temperature) {
  return (score - best_score) * (1.0F / temperature);
}

// e^z in fixed point, where 1 is kUnitMass. A vocabulary of up to 2^23 ids cannot overflow a sum.
inline constexpr float kUnitMass = 0x1p40F;
REPRISE_HOST_DEVICE inline uint64_t Mass(float z) {
  return static_cast<uint64_t>(Exp2(z * kLog2OfE) * kUnitMass);
}

REPRISE_HOST_DEVICE inline uint64_t TopPMass(float top_p, uint64_t total_mass) {
  const auto mass =
      static_cast<uint64_t>(static_cast<double>(top_p) * static_cast<double>(total_mass));
  return mass > 0 ? mass : 1;
}

// For min_p > 0.
REPRISE_HOST_DEVICE inline float MinPFloor(float min_p) {
  return Ln(min_p > 0x1p-126F ? min_p : 0x1p-126F);
}

// The model's own log-probability, before penalties and temperature. `total_mass` is the sum of
// Mass(logit - best_logit) over the vocabulary.
REPRISE_HOST_DEVICE inline float LogProbability(float logit, float best_logit,
                                                uint64_t total_mass) {
  return (logit - best_logit) - Ln(static_cast<float>(total_mass) / kUnitMass);
}

// `position` is where the picked token will stand in its sequence.
REPRISE_HOST_DEVICE inline uint64_t NoiseKey(const SamplingParams& params, int position) {
  return RandomBits(RandomBits(Mix64(params.seed), params.choice_index), position);
}

// GumbelNoise lies between these, so an id whose z is below their difference cannot win.
inline constexpr float kLeastGumbelNoise = -2.9F;
inline constexpr float kMostGumbelNoise = 28.5F;

// The noise of 64 random bits. It falls as they rise.
REPRISE_HOST_DEVICE inline float GumbelOfBits(uint64_t bits) {
  // Large noise comes from v near 0, where floats are dense, so that rare tokens keep their odds.
  float v = static_cast<float>((bits >> 23) | 1) * 0x1p-41F;
  if (v > 0x1.fffffep-1F) v = 0x1.fffffep-1F;
  const float exponential =  // -ln(1 - v)
      v < 0x1p-6F ? v * fmaf(v, fmaf(v, fmaf(v, 0.25F, 1.0F / 3), 0.5F), 1.0F) : -Ln(1.0F - v);
  return -Ln(exponential);
}

REPRISE_HOST_DEVICE inline float GumbelNoise(uint64_t noise_key, int32_t id) {
  return GumbelOfBits(RandomBits(noise_key, id));
}

}  // namespace reprise
