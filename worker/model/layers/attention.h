// Attention with grouped queries and rotary positions.
#pragma once

#include <memory>
#include <optional>

#include "worker/model/layers/layer.h"

namespace reprise {

struct AttentionConfig {
  struct Biases {
    TensorInfo query, key, value;
  };
  // Before the rotation.
  struct Norms {
    NormSpec query, key;
  };

  AttentionShape shape;  // Of the whole layer.
  float score_dim = 0;   // Scores are divided by its square root.
  RopeConfig
      rope;  // If only part of a head turns, the layer has no biases, and no norms across heads.
  TensorInfo query, key, value;
  std::optional<Biases> biases;
  std::optional<Norms> norms;  // Over each head.
  // Over all heads together, in a layer without biases. Every rank then computes all of them.
  std::optional<Norms> norms_across_heads;
  std::optional<float> value_norm_epsilon;  // For a norm over each value head, which has no gain.
  std::optional<TensorInfo> sinks;          // As Operations::Attend has them.
  // Each head of `query` is followed by as many rows of gates, whose sigmoids scale the head's
  // result. The layer then has no biases, and no norms across heads.
  bool gated = false;
};

std::shared_ptr<const MixerSpec> MakeAttention(AttentionConfig config);

}  // namespace reprise
