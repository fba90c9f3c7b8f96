// transformers holds a layer's experts in two stacked tensors, and can save them so:
//
//   mlp.experts.gate_up_proj  [experts, 2 * ffn, hidden], an expert's gate above its "up"
//   mlp.experts.down_proj     [experts, hidden, ffn]
//
// In FP8, the scales of each are stacked alike, under its name with "_scale_inv" added.
#pragma once

#include "common/checkpoint/safetensors.h"
#include "worker/model/weights/tensor_info.h"

namespace reprise {

// Makes `files` list the stack's matrices one by one, if it holds the stack. Nothing is read.
Status Unstack(const TensorStack& stack, Safetensors& files);

}  // namespace reprise
