#pragma once

#include <memory>
#include <vector>

#include "kernels/contract/backend.h"
#include "worker/model/checkpoint.h"
#include "worker/model/shard.h"

namespace reprise {

struct LayerWeights {
  Buffer attention_norm;
  std::unique_ptr<Weight> qkv;  // Null on a rank with no heads.
  Buffer qkv_bias;              // These three are null where the model has none.
  Buffer query_norm;
  Buffer key_norm;
  std::unique_ptr<Weight> output;

  Buffer ffn_norm;
  std::unique_ptr<Weight> gate_and_up;  // Null on a rank with no columns of the FFN.
  std::unique_ptr<Weight> down;
};

// One rank's shard of a decoder, on its backend.
struct DecoderWeights {
  ModelConfig config;
  Shard shard;

  std::unique_ptr<Weight> embedding;
  std::vector<LayerWeights> layers;
  Buffer final_norm;
  std::unique_ptr<Weight> untied_head;

  const Weight& head() const { return untied_head ? *untied_head : *embedding; }
  AttentionShape attention() const { return shard.attention(config.head_dim); }
};

// RESOURCE_EXHAUSTED, before anything is read, if the shard cannot fit.
StatusOr<DecoderWeights> LoadDecoderWeights(Backend& backend, const Checkpoint& checkpoint,
                                            const Shard& shard);

}  // namespace reprise
