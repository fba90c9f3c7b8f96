// Latent attention over all keys or those that an indexer selects, as kernels/contract/latent.h
// describes. Only the heads are divided between ranks. Each computes the latents and selects keys
// for itself.
#pragma once

#include <memory>
#include <optional>

#include "worker/model/layers/layer.h"

namespace reprise {

struct LatentAttentionConfig {
  struct Indexer {
    TensorInfo query, key, key_gain, key_bias, head_weights;
  };

  LatentShape shape;  // Of the whole layer.
  int value_dim = 0;
  float epsilon = 0;  // Of all three norms.
  RopeConfig rope;
  TensorInfo query_down, query_gain, query_up;
  TensorInfo latent_down, latent_gain;
  TensorInfo latent_up;  // For each head, the rows that make its key and then its value.
  // If the shape selects keys, a layer without one uses the selection of the last that had one.
  std::optional<Indexer> indexer;
};

std::shared_ptr<const MixerSpec> MakeLatentAttention(LatentAttentionConfig config);

}  // namespace reprise
