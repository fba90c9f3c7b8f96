// Routing, and the traffic around the experts' products.
//
// A step's (row, choice) pairs are sorted by expert on the device, into "slots". The two products
// then run over tiles of slots, and each row gathers its results back in the order of its choices.
// Which slot a pair gets may vary from run to run; products are row-invariant, so no bit does.
#pragma once

#include <span>

#include "kernels/contract/operations.h"
#include "kernels/cuda/ops/dense/product.h"
#include "kernels/cuda/runtime/scratch_layout.h"

namespace reprise::cuda {

inline constexpr int kMaxExperts = 1024;

struct Router {
  Routing routing;
  Matrix<float> logits;
  RouterTerms terms;
  ExpertChoice* choices = nullptr;
};
cudaError_t LaunchRoute(const Queue& queue, const Router& router);

// The slots of a step of up to `rows` rows.
struct SlotShape {
  SlotShape(const Queue& queue, const ExpertShape& shape, int rows, bool fp8_inputs);

  int most_slots;
  int tile_rows;
  int most_tiles;
  // What the slots hold is asked to stay in L2 until it is combined, and is then discarded. None of
  // it need reach memory, whose time is better spent on weights.
  bool stay_in_l2;
};

// A program's device memory for its layers of experts, which use it one after another.
struct ExpertScratch {
  void LayOut(const ProgramSpec& spec, ScratchLayout& layout);

  int32_t* slot_of_pair = nullptr;
  RowTile* tiles = nullptr;
  int32_t* tile_count = nullptr;
  uint32_t* tiles_drawn = nullptr;  // Must start as 0. See DrawJob.
  Bf16* gated = nullptr;            // [slots][ffn]
  // First the slots' inputs, [slots][hidden]. Then their results, [slices][slots][hidden].
  Bf16* rows = nullptr;
};

struct ExpertTraffic {
  Routing routing;
  int ffn = 0;
  SlotShape slots;
  ExpertScratch scratch;
  // On the device: how many rows are real. Padding must choose nothing, or it would read weights.
  const int* real_rows = nullptr;
  Matrix<Bf16> x;
  const ExpertChoice* choices = nullptr;
  const Bf16* down_bias = nullptr;
  std::span<const std::byte> early_weights;  // For L2 to fetch during the dispatch.
};

// Memory is idle while rows are routed and dispatched, unless a shared network runs meanwhile. If
// most experts will be chosen, this is the start of their first product's bf16 weight.
std::span<const std::byte> EarlyWeights(const Queue& queue, const Product& gated);

// Assigns the slots, lists their tiles and copies each pair's row to its slot.
cudaError_t LaunchDispatch(const Queue& queue, const ExpertTraffic& traffic);

// Makes `slices` parts of the slots' results, or with `add` their sum. See MultiplyExperts.
cudaError_t LaunchCombine(const Queue& queue, const ExpertTraffic& traffic, Parts shared,
                          int slices, bool add, Bf16* out);

// One of the two products over the slots.
cudaError_t LaunchRoutedProduct(const Queue& queue, const Product& product);

}  // namespace reprise::cuda
