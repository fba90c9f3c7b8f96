// The forward pass of Llama, Qwen2 and Qwen3, for every backend.
#pragma once

#include "kernels/contract/operations.h"
#include "worker/model/decoder_weights.h"

namespace reprise {

// A runner's memory on its device. Each activation has room for the largest step's rows.
struct DecoderMemory {
  Bf16* residual = nullptr;  // [hidden]
  Bf16* normed = nullptr;    // [hidden]
  Bf16* qkv = nullptr;       // [qkv_columns]
  Bf16* attended = nullptr;  // [heads * head_dim]
  Bf16* gated = nullptr;     // [ffn]
  Bf16* scratch = nullptr;   // [2 * ffn]
  Bf16* parts = nullptr;     // slices x [hidden]
  float* logits = nullptr;   // [vocabulary], for each output.

  float* rotary_table = nullptr;
  KvLayout kv;
  Bf16* kv_cache = nullptr;  // One layer after another.
  TokenId* token_log = nullptr;

  Bf16* LayerCache(int layer) const { return kv_cache + layer * kv.layer_elements(); }
};

void RunDecoder(const DecoderWeights& weights, const DecoderMemory& memory, Operations& operations);

}  // namespace reprise
