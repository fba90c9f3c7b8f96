// The names and shapes of a decoder's tensors, as transformers saves them.
#pragma once

#include <string>
#include <vector>

#include "common/checkpoint/model_config.h"
#include "kernels/contract/weight.h"

namespace reprise {

enum class TensorKind { kMatrix, kGain, kBias };

struct TensorInfo {
  std::string name;
  TensorKind kind = TensorKind::kMatrix;
  int rows = 0;  // 1 for a gain or a bias.
  int columns = 0;
  // What config.json suggests. In a stored checkpoint, each tensor's own type decides.
  WeightFormat format = WeightFormat::kBf16;
};

struct FfnTensors {
  TensorInfo gate, up, down;
};

struct LatentTensors {
  TensorInfo query_down, query_norm, query_up;
  TensorInfo latent_down, latent_norm;
  TensorInfo latent_up;  // For each head, the rows that make its key and then its value.
  // Stored only in a layer that has an indexer.
  TensorInfo index_query, index_key, index_gain, index_bias, index_head_weights;
};

// A tensor that the layer lacks has no name.
struct LayerTensors {
  TensorInfo attention_norm, query, key, value, output;
  TensorInfo query_bias, key_bias, value_bias;
  TensorInfo query_norm, key_norm;
  LatentTensors latent;

  TensorInfo ffn_norm;
  FfnTensors ffn;  // In a layer with experts, the shared one.
  TensorInfo router, router_bias;
  std::vector<FfnTensors> experts;
};

// What the MTP layer has beside the tensors of a layer.
struct MtpTensors {
  TensorInfo embedding_norm, state_norm;
  TensorInfo input;  // Its columns take the embedding, and then the state.
  TensorInfo final_norm;
};

// How the names of a layer's tensors begin.
std::string LayerPrefix(int layer);

LayerTensors TensorsOfLayer(const ModelConfig& config, int layer);
MtpTensors TensorsOfMtp(const ModelConfig& config);
TensorInfo EmbeddingTensor(const ModelConfig& config);
TensorInfo FinalNormTensor(const ModelConfig& config);
TensorInfo HeadTensor(const ModelConfig& config);

// All that a checkpoint must hold, but for the scales of quantised tensors.
std::vector<TensorInfo> RequiredTensors(const ModelConfig& config);

}  // namespace reprise
