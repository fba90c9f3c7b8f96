// transformers holds a layer's experts in two stacked tensors, and can save them so:
//
//   mlp.experts.gate_up_proj  [experts, 2 * ffn, hidden], an expert's gate above its "up"
//   mlp.experts.down_proj     [experts, hidden, ffn]
//
// In FP8, the scales of each are stacked alike, under its name with "_scale_inv" added.
#pragma once

#include "common/checkpoint/model_config.h"
#include "common/checkpoint/safetensors.h"

namespace reprise {

// Makes `files` list such experts one by one, as other checkpoints do. Nothing is read or copied.
Status UnstackExperts(const ModelConfig& config, Safetensors& files);

}  // namespace reprise
