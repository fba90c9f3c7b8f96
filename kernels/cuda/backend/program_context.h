#pragma once

#include "kernels/cuda/ops/adapters/adapters.h"
#include "kernels/cuda/ops/attention/planner.h"
#include "kernels/cuda/ops/dense/tuner.h"
#include "kernels/cuda/ops/experts/experts.h"
#include "kernels/cuda/ops/latent/latent.h"
#include "kernels/cuda/ops/recurrent/delta.h"

namespace reprise::cuda {

// UNIMPLEMENTED names a shape that the kernels are not written for.
Status CheckSupported(const LayerShapes& shapes);

// What all steps of a program share. The arrays are in device memory.
struct ProgramContext {
  // Places the arrays from `base` on, if it is not null. Returns their size.
  int64_t LayOut(const AttentionPlanner& planner, std::byte* base);

  const StepView* step() const { return reinterpret_cast<const StepView*>(packed_step); }

  Queue queue;
  ProgramSpec spec;
  int widest_fp8_inputs = 0;  // Of the weights with WeightSpec::fp8_inputs.
  const ProductTuner* products = nullptr;
  std::byte* packed_step = nullptr;
  float* partials = nullptr;       // Attention's.
  float* merged = nullptr;         // Attention's.
  Bf16* widened = nullptr;         // Attention's.
  uint32_t* jobs_taken = nullptr;  // Attention's.
  float* scores = nullptr;         // The sampler's.
  std::byte* fp8_x = nullptr;
  std::byte* fp8_sums = nullptr;
  Bf16* shrunk = nullptr;  // The adapters'.
  ShrinkProgress* shrink_progress = nullptr;
  Pick* picks = nullptr;
  ExpertScratch experts;
  DeltaScratch delta;
  LatentContext latent;
};

}  // namespace reprise::cuda
