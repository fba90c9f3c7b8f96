// The names and shapes of a decoder's tensors, as transformers saves them.
#pragma once

#include <string>
#include <vector>

#include "common/model/model_config.h"

namespace reprise {

enum class TensorKind { kMatrix, kGain, kBias };

struct TensorInfo {
  std::string name;
  TensorKind kind = TensorKind::kMatrix;
  int rows = 0;  // 1 for a gain or a bias.
  int columns = 0;
};

struct LayerTensors {
  TensorInfo attention_norm, query, key, value, output;
  TensorInfo query_bias, key_bias, value_bias;  // Stored only with ModelConfig::qkv_bias.
  TensorInfo query_norm, key_norm;              // Stored only with ModelConfig::qk_norm.
  TensorInfo ffn_norm, gate, up, down;
};

LayerTensors TensorsOfLayer(const ModelConfig& config, int layer);
TensorInfo EmbeddingTensor(const ModelConfig& config);
TensorInfo FinalNormTensor(const ModelConfig& config);
TensorInfo HeadTensor(const ModelConfig& config);

// All that a checkpoint must hold.
std::vector<TensorInfo> RequiredTensors(const ModelConfig& config);

}  // namespace reprise
