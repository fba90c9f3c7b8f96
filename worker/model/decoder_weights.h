#pragma once

#include <memory>
#include <vector>

#include "kernels/contract/backend.h"
#include "worker/model/shard.h"
#include "worker/model/weights/checkpoint.h"

namespace reprise {

struct FfnWeights {
  std::unique_ptr<Weight> gate_and_up;  // Null on a rank with no columns of it.
  std::unique_ptr<Weight> down;
};

struct LatentWeights {
  std::unique_ptr<Weight> compress;  // Makes the input of Operations::StoreLatent.
  Buffer query_norm;
  Buffer latent_norm;
  std::unique_ptr<Weight> queries;  // The heads' and the indexer's.
  std::unique_ptr<Weight> absorb;   // For each head, from its query into the latent's space.
  std::unique_ptr<Weight> values;   // And from there to its value.

  // How many layers below have one, or -1 if this has none. Then the rest is null.
  int indexer = -1;
  Buffer index_gain;
  Buffer index_bias;
  std::unique_ptr<Weight> index_head_weights;
};

struct LayerWeights {
  Buffer attention_norm;
  std::unique_ptr<Weight> qkv;  // Null on a rank with no heads.
  Buffer qkv_bias;              // These three are null where the model has none.
  Buffer query_norm;
  Buffer key_norm;
  LatentWeights latent;  // In place of those four, in a model with latent attention.
  std::unique_ptr<Weight> output;

  Buffer ffn_norm;
  FfnWeights ffn;  // Beside experts, the shared one, which is all null if there is none.
  std::unique_ptr<Weight> router;  // Null in a dense layer.
  Buffer router_bias;              // In fp32. May be null.
  FfnWeights experts;
};

// What the MTP layer has beside the weights of a layer. Every rank holds all of it.
struct MtpWeights {
  Buffer embedding_norm;
  Buffer state_norm;
  std::unique_ptr<Weight> from_embedding;  // The layer's input is the sum of these two products.
  std::unique_ptr<Weight> from_state;
  Buffer final_norm;
};

// One rank's shard of a decoder, on its backend.
struct DecoderWeights {
  ModelConfig config;
  Shard shard;

  std::unique_ptr<Weight> embedding;
  std::vector<LayerWeights> layers;  // With config.mtp, the last is the MTP layer.
  Buffer final_norm;
  std::unique_ptr<Weight> untied_head;
  MtpWeights mtp;

  const Weight& head() const { return untied_head ? *untied_head : *embedding; }
  // The rank's shapes. Of the first two, the one that the model does not use is all zeros.
  AttentionShape attention() const;
  LatentShape latent() const;
  ExpertShape experts() const;
};

// What a shard's matrices take on a backend, to within its padding. Reads no weights.
int64_t WeightBytes(const Checkpoint& checkpoint, const Shard& shard);

// RESOURCE_EXHAUSTED, before anything is read, if the shard cannot fit.
StatusOr<DecoderWeights> LoadDecoderWeights(Backend& backend, const Checkpoint& checkpoint,
                                            const Shard& shard);

}  // namespace reprise
