#pragma once

#include <span>
#include <vector>

#include "common/base/status.h"
#include "kernels/contract/adapters.h"
#include "kernels/numerics/int4.h"
#include "kernels/numerics/mxfp4.h"
#include "kernels/numerics/random_tensor.h"

namespace reprise {

// The most slices that a weight, and so a model, is cut into.
inline constexpr int kMaxSlices = 16;

// Which operation reads a weight. A backend lays the weight out to suit it.
enum class WeightUse {
  kPlain,       // Multiply or MultiplyHeads.
  kGated,       // MultiplyGated. The first half of the rows is the gate, the second half "up".
  kSliced,      // MultiplySliced.
  kVocabulary,  // Embed, MultiplyLogits (a head or a router), or both for a tied head.
};

enum class WeightFormat {
  kBf16,
  // Kept in eight bits, and widened as kernels/numerics/fp8.h says. Not for kVocabulary, and no
  // slice may cut a block.
  kFp8,
  // The same in four bits (kernels/numerics/nvfp4.h). The inputs are whole blocks.
  kNvfp4,
  // The same in four-bit integers (kernels/numerics/int4.h). The inputs are whole blocks.
  kInt4,
  // The same in four bits, scaled by powers of two (kernels/numerics/mxfp4.h).
  kMxfp4,
};

// Its scales apart.
constexpr int BitsOfElement(WeightFormat format) {
  if (format == WeightFormat::kBf16) return 16;
  return format == WeightFormat::kFp8 ? 8 : 4;
}

// What a gated product makes of a gate x, before it multiplies by "up".
enum class Activation {
  kSilu,      // x * sigmoid(x)
  kGeluTanh,  // x * sigmoid(2u), which is x/2 * (1 + tanh u), for u = sqrt(2/pi) (x + 0.044715 x^3)
  // y * sigmoid(kSwishSlope y), for y = min(x, kGateLimit). It also clamps "up" to that limit on
  // both sides, and adds 1 to it.
  kClampedSwish,
};
inline constexpr float kSwishSlope = 1.702F;
inline constexpr float kGateLimit = 7;

// A matrix of `outputs` rows and `inputs` columns, as checkpoints store it: y = W x.
struct WeightSpec {
  WeightUse use = WeightUse::kPlain;
  int outputs = 0;
  int inputs = 0;  // May be 0 for kSliced, on a rank whose slices are all empty.
  // kSliced: where each slice of the inputs ends, ascending; the last is `inputs`. Equal ends make
  // an empty slice, whose product is +0.
  std::vector<int> slice_ends;
  // For MultiplyExperts and MultiplyHeads, this many such matrices: expert e's rows start at row e
  // * outputs.
  int experts = 1;
  WeightFormat format = WeightFormat::kBf16;
  Activation activation = Activation::kSilu;  // Of the gate, for kGated.
  // For kFp8: products round each block of each row of x to FP8 first, as Fp8Scaling says. A block
  // that is not finite makes the row's results not finite.
  bool fp8_inputs = false;
  int int4_block = kMostInt4Block;
  AdaptedBlocks adapted;  // Where a step's adapters apply, as adapters.h defines.

  int rows() const { return experts * outputs; }
  // How many inputs share a scale, in a format that has scales.
  int block() const {
    if (format == WeightFormat::kInt4) return int4_block;
    if (format == WeightFormat::kMxfp4) return kMxfp4Block;
    return format == WeightFormat::kNvfp4 ? kNvfp4Block : kFp8Block;
  }
  int scales_per_row() const { return (inputs + block() - 1) / block(); }
};

// A weight matrix in its backend's own layout. Fill every row before compiling a program with it.
// Calls on different weights, or on different rows, may come from different threads.
class Weight {
 public:
  explicit Weight(WeightSpec spec) : spec_(std::move(spec)) {}
  virtual ~Weight() = default;

  const WeightSpec& spec() const { return spec_; }

  // Sets whole rows, from `first_row` on, from row-major host memory. For kBf16.
  virtual Status Write(int first_row, std::span<const Bf16> rows) = 0;
  // The same for kFp8. `scales` is [rows][scales_per_row()], each below kFp8ScaleLimit in
  // magnitude, and no value is NaN.
  virtual Status WriteFp8(int first_row, std::span<const Fp8> rows,
                          std::span<const float> scales) = 0;
  // The same for kNvfp4. `scales` is [rows][scales_per_row()], with no NaN. `tensor_scale` is below
  // kFp8ScaleLimit in magnitude, and holds for these rows: a weight may stack several tensors.
  virtual Status WriteNvfp4(int first_row, std::span<const Fp4Pair> rows,
                            std::span<const Fp8> scales, float tensor_scale) = 0;
  // The same for kInt4. `scales` is as for kFp8, and `zeros` has a code for each.
  virtual Status WriteInt4(int first_row, std::span<const Int4Pair> rows,
                           std::span<const float> scales, std::span<const uint8_t> zeros) = 0;
  // The same for kMxfp4. `scales` is as for kFp8.
  virtual Status WriteMxfp4(int first_row, std::span<const Fp4Pair> rows,
                            std::span<const PowerOfTwo> scales) = 0;
  // Sets element (first_row + r, c) to that of `source` in this format, for r below `rows`.
  virtual Status Randomize(int first_row, int rows, const RandomTensor& source) = 0;

 private:
  WeightSpec spec_;
};

}  // namespace reprise
