#pragma once

#include <span>
#include <vector>

#include "common/base/status.h"
#include "kernels/numerics/bf16.h"
#include "kernels/numerics/random_tensor.h"

namespace reprise {

// Which operation reads a weight. A backend lays the weight out to suit it.
enum class WeightUse {
  kPlain,       // Multiply.
  kGated,       // MultiplyGated. The first half of the rows is the gate, the second half "up".
  kSliced,      // MultiplySliced.
  kVocabulary,  // Embed, MultiplyLogits, or both when the head is tied.
};

// A matrix of `outputs` rows and `inputs` columns, as checkpoints store it: y = W x.
struct WeightSpec {
  WeightUse use = WeightUse::kPlain;
  int outputs = 0;
  int inputs = 0;  // May be 0 for kSliced, on a rank whose slices are all empty.
  // kSliced: where each slice of the inputs ends, ascending; the last is `inputs`. Equal ends make
  // an empty slice, whose product is +0.
  std::vector<int> slice_ends;
};

// A weight matrix in its backend's own layout. Fill every row before compiling a program with it.
// Calls on different weights, or on different rows, may come from different threads.
class Weight {
 public:
  explicit Weight(WeightSpec spec) : spec_(std::move(spec)) {}
  virtual ~Weight() = default;

  const WeightSpec& spec() const { return spec_; }

  // Sets whole rows, from `first_row` on, from row-major host memory.
  virtual Status Write(int first_row, std::span<const Bf16> rows) = 0;
  // Sets element (first_row + r, c) to `source.At(r, c)`, for r below `rows`.
  virtual Status Randomize(int first_row, int rows, const RandomTensor& source) = 0;

 private:
  WeightSpec spec_;
};

}  // namespace reprise
