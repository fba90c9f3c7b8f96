// The definition of routing. A row chooses the experts with the highest ExpertRank, lists them by
// rising id, and weighs them with WeighChoices. Both read its logits after AdjustedLogit. From
// equal logits every backend does the same.
#pragma once

#include "kernels/numerics/elementary.h"
#include "kernels/numerics/ranking.h"

namespace reprise {

enum class Scoring { kSoftmax, kSigmoid };

struct Routing {
  int experts = 0;
  int chosen = 0;            // By each row. From 1 to `experts`.
  bool renormalize = false;  // The chosen experts' scores are made to add to 1.
  Scoring scoring = Scoring::kSoftmax;
  float scale = 1;  // Multiplies every weight.
  // For kSigmoid, the experts may form equal runs of two or more. A row then chooses only among
  // those of the `chosen_groups` with the highest GroupRank.
  int groups = 1;
  int chosen_groups = 1;
  float logit_scale = 1;  // For kSoftmax.
};

struct ExpertChoice {
  int32_t expert = 0;
  float weight = 0;
};

REPRISE_HOST_DEVICE inline float Sigmoid(float x) { return 1.0F / (1.0F + Exp2(-x * kLog2OfE)); }

// The bias is 0 where a model has none. With kSoftmax it is part of the logit.
REPRISE_HOST_DEVICE inline float AdjustedLogit(float logit, float bias, const Routing& routing) {
  return routing.scoring == Scoring::kSoftmax ? fmaf(logit, routing.logit_scale, bias) : logit;
}

// With kSigmoid the bias chooses and never weighs.
REPRISE_HOST_DEVICE inline uint64_t ExpertRank(float logit, float bias, const Routing& routing,
                                               int32_t expert) {
  return RankOf(routing.scoring == Scoring::kSigmoid ? Sigmoid(logit) + bias : logit, expert);
}

// A group scores the sum of its two best experts' scores. `bias` may be null.
REPRISE_HOST_DEVICE inline uint64_t GroupRank(const float* logits, const float* bias,
                                              const Routing& routing, int32_t group) {
  const int size = routing.experts / routing.groups;
  float best = 0;
  float second = 0;
  for (int i = 0; i < size; ++i) {
    const int expert = group * size + i;
    const float score = Sigmoid(logits[expert]) + (bias != nullptr ? bias[expert] : 0);
    if (i == 0 || score > best) {
      second = best;
      best = score;
    } else if (i == 1 || score > second) {
      second = score;
    }
  }
  return RankOf(best + second, group);
}

// Sets the weights of one row's choices, whose ids are set and rise. `scales` has a factor for
// each expert, or is null.
REPRISE_HOST_DEVICE inline void WeighChoices(const float* logits, const float* scales,
                                             const Routing& routing, ExpertChoice* choices) {
  const bool softmax = routing.scoring == Scoring::kSoftmax;
  float best = logits[choices[0].expert];
  for (int i = 1; i < routing.chosen; ++i) {
    if (logits[choices[i].expert] > best) best = logits[choices[i].expert];
  }
  float total = 0;
  for (int i = 0; i < routing.chosen; ++i) {
    const float logit = logits[choices[i].expert];
    choices[i].weight = softmax ? Exp2((logit - best) * kLog2OfE) : Sigmoid(logit);
    total += choices[i].weight;
  }
  if (routing.renormalize) {
    total += 1e-20F;  // Sigmoids may all be nearly 0.
  } else if (softmax) {
    total = 0;
    for (int expert = 0; expert < routing.experts; ++expert) {
      total += Exp2((logits[expert] - best) * kLog2OfE);
    }
  } else {
    total = 1;
  }
  for (int i = 0; i < routing.chosen; ++i) {
    choices[i].weight = choices[i].weight / total * routing.scale;
    if (scales != nullptr) choices[i].weight *= scales[choices[i].expert];
  }
}

}  // namespace reprise
