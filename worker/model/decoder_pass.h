// The forward pass of every model family, for every backend.
#pragma once

#include "kernels/contract/operations.h"
#include "worker/model/decoder_weights.h"
#include "worker/model/latent_pass.h"

namespace reprise {

// A runner's memory on its device. Each activation has room for the largest step's rows.
struct DecoderMemory {
  Bf16* residual = nullptr;         // [hidden]
  Bf16* normed = nullptr;           // [hidden]
  Bf16* qkv = nullptr;              // [qkv_columns], and at least as wide as `attended`
  Bf16* attended = nullptr;         // [heads * head_dim]
  Bf16* gated = nullptr;            // [ffn]
  Bf16* scratch = nullptr;          // [2 * ffn]
  Bf16* parts = nullptr;            // slices x [hidden]
  Bf16* inbox = nullptr;            // Other ranks' parts.
  float* logits = nullptr;          // [every rank's vocabulary], for each output.
  float* logit_shards = nullptr;    // The same, rank by rank.
  float* router_logits = nullptr;   // [experts]
  ExpertChoice* choices = nullptr;  // [chosen]
  LatentMemory latent;

  float* rotary_table = nullptr;
  KvLayout kv;
  Bf16* kv_cache = nullptr;  // One layer after another.
  TokenId* token_log = nullptr;

  Bf16* LayerCache(int layer) const { return kv_cache + layer * kv.layer_elements(); }
};

// `communicator` is null for a model on one rank.
void RunDecoder(const DecoderWeights& weights, const DecoderMemory& memory,
                Communicator* communicator, Operations& operations);

}  // namespace reprise
