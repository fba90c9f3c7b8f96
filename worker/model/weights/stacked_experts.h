// transformers holds a layer's experts in two stacked tensors, and can save them so:
//
//   mlp.experts.gate_up_proj  [experts, 2 * ffn, hidden], an expert's gate above its "up"
//   mlp.experts.down_proj     [experts, hidden, ffn]
//
// In FP8, the scales of each are stacked alike, under its name with "_scale_inv" added.
//
// gpt-oss has StackOrder::kInterleaved, in which outputs of the gate and of "up" alternate:
//
//   gate_up_proj         [experts, hidden, 2 * ffn], which is transposed, or in MXFP4:
//   gate_up_proj_blocks  [experts, 2 * ffn, hidden / 32, 16]
//   gate_up_proj_scales  [experts, 2 * ffn, hidden / 32]
//   gate_up_proj_bias    [experts, 2 * ffn]
#pragma once

#include "common/checkpoint/safetensors.h"
#include "worker/model/weights/tensor_info.h"

namespace reprise {

// Makes `files` list the stack's matrices one by one, if it holds the stack. Nothing is read.
Status Unstack(const TensorStack& stack, Safetensors& files);

}  // namespace reprise
