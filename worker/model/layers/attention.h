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
  // Over each head, before its rotation.
  struct HeadNorms {
    NormSpec query, key;
  };

  AttentionShape shape;  // Of the whole layer.
  float score_dim = 0;   // Scores are divided by its square root.
  RopeConfig rope;
  TensorInfo query, key, value;
  std::optional<Biases> biases;
  std::optional<HeadNorms> norms;
};

std::shared_ptr<const MixerSpec> MakeAttention(AttentionConfig config);

}  // namespace reprise
