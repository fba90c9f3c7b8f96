#pragma once

#include <memory>

#include "kernels/contract/backend.h"
#include "kernels/cuda/ops/dense/tuner.h"
#include "kernels/cuda/runtime/gpu.h"

namespace reprise::cuda {

// What a backend asks of all its programs.
struct ProgramNeeds {
  bool graphs = true;
  int widest_fp8_inputs = 0;  // Of its weights with WeightSpec::fp8_inputs.
};

// The device memory that a program keeps.
int64_t CudaProgramBytes(const Gpu& gpu, const ProgramSpec& spec, const ProgramNeeds& needs);

// Tunes the products for every row count and, with `graphs`, records one for each kind of decoding
// step. A step is then one copy in, one graph or one run of launches, and one copy out, with no
// allocation or wait on the device. `gpu` and `products` must outlive the program.
StatusOr<std::unique_ptr<Program>> CompileCudaProgram(const Gpu& gpu, ProductTuner& products,
                                                      const ProgramSpec& spec, ForwardPass forward,
                                                      const ProgramNeeds& needs);

}  // namespace reprise::cuda
