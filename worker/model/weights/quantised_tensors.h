// How checkpoints store a quantised matrix of N rows and K columns under the name X.weight.
//
//   FP8:    F8_E4M3 [N, K]. X.weight_scale_inv, F32 or BF16 [N / 128, K / 128] rounded up, which
//           despite its name multiplies.
//   NVFP4:  U8 [N, K / 2]. X.weight_scale, F8_E4M3 [N, K / 16]. X.weight_scale_2, one F32.
#pragma once

#include <string_view>
#include <vector>

#include "worker/model/weights/tensor_source.h"

namespace reprise {

// kBf16 for any type that is not quantised.
WeightFormat FormatOfType(std::string_view dtype);

// Whether a tensor of this name only serves a quantised one. Scales for activations and the KV
// cache count, though nothing reads them: only weights are quantised here.
bool IsScaleName(std::string_view name);

// The rest are for a tensor that `files` holds in a quantised type. A NaN among its values or
// scales is DATA_LOSS.

// Whether it and its scales have their shapes and types.
Status CheckQuantised(const Safetensors& files, const TensorInfo& tensor);
StatusOr<std::vector<Bf16>> ReadWidened(const Safetensors& files, const TensorWindow& window);
// `weight` has the tensor's format, and the window's columns cut no block.
Status WriteQuantised(const Safetensors& files, const TensorWindow& window, Weight& weight,
                      int first_row);

}  // namespace reprise
