// The forward pass of every model family, for every backend.
#pragma once

#include "kernels/contract/operations.h"
#include "worker/model/decoder_weights.h"
#include "worker/model/latent_pass.h"

namespace reprise {

// Empty in a model with no MTP layer.
struct MtpMemory {
  Bf16* previous = nullptr;       // [hidden]: the state of the position before.
  Bf16* output_states = nullptr;  // [hidden]: those of the step's outputs.
  Bf16* states = nullptr;         // The pages' own, as Operations::KeepStates lays them out.
};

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
  MtpMemory mtp;

  float* rotary_table = nullptr;
  KvLayout kv;
  Bf16* kv_cache = nullptr;  // One layer after another.
  TokenId* token_log = nullptr;

  Bf16* LayerCache(int layer) const { return kv_cache + layer * kv.layer_elements(); }
};

// `communicator` is null for a model on one rank.
//
// The MTP layer pairs a token with the state, after the final norm, of the position before. Its row
// lies at the token's position, so a page's bytes depend on no later token, and position 0 has no
// row. RunDecoder keeps the states and the layer's cache up to date, which takes neither the
// layer's attention nor its experts.
void RunDecoder(const DecoderWeights& weights, const DecoderMemory& memory,
                Communicator* communicator, Operations& operations);

// Runs the whole MTP layer on one row of each sequence, in a program whose first_key is 1. Its
// result stands in for the state of that position, until RunDecoder comes to it.
void RunMtpLayer(const DecoderWeights& weights, const DecoderMemory& memory,
                 Communicator* communicator, Operations& operations);

}  // namespace reprise
