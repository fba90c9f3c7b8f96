#include "kernels/cuda/ops/experts/experts.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/ops/dense/fp8_product.h"
#include "kernels/cuda/ops/dense/weight_layout.h"

namespace reprise::cuda {

namespace {

constexpr int kMostShortRows = 64;

bool TakesHopperKernels(const Queue& queue, int inputs) { return queue.hopper && inputs > 0; }

int RoutedWarpgroups(const Queue& queue, const Product& product) {
  if (product.shape.format == WeightFormat::kMxfp4) return kMxfp4Warpgroups;
  // Widening NVFP4 is faster with more warps, as long as their tiles leave few blocks idle.
  const int wide_tiles = product.expert_tiles.most * (product.shape.outputs / (4 * kWeightTile));
  const bool takes_four = product.shape.format == WeightFormat::kNvfp4 &&
                          product.expert_tiles.tile_rows == 8 &&
                          10 * wide_tiles >= 9 * queue.multiprocessors;
  return takes_four ? 4 : 2;
}

}  // namespace

SlotShape::SlotShape(const Queue& queue, const ExpertShape& shape, int rows, bool fp8_inputs)
    : most_slots(rows * shape.routing.chosen) {
  const int experts = shape.routing.experts;
  // Loads are uneven. At four times the mean most experts fit one tile, and are read once.
  const int wanted = std::min(rows, 4 * CeilDiv(most_slots, experts));
  if (wanted <= kMostShortRows) {
    tile_rows = std::max<int>(std::bit_ceil<unsigned>(wanted), 8);
  } else if (fp8_inputs) {
    tile_rows = kFp8TileRows;
  } else {
    tile_rows = TakesHopperKernels(queue, shape.ffn) ? kRoutedRows : 2 * kMostShortRows;
  }
  const int busy_experts = std::min(most_slots, experts);
  most_tiles = busy_experts + (most_slots - busy_experts) / tile_rows;
  const int64_t result_bytes = int64_t{most_slots} * shape.slices * shape.hidden * sizeof(Bf16);
  // With less, discarding takes longer than the writes that it saves.
  stay_in_l2 = result_bytes >= queue.l2_bytes / 16 && result_bytes <= queue.l2_bytes / 4 * 3;
}

void ExpertScratch::LayOut(const ProgramSpec& spec, ScratchLayout& layout) {
  const ExpertShape& shape = *spec.shapes.experts;
  const int64_t slots = int64_t{spec.max_rows} * shape.routing.chosen;
  layout.Place(slot_of_pair, slots);
  layout.Place(tiles, slots);
  layout.Place(tile_count, 1);
  layout.Place(tiles_drawn, 1);
  layout.Place(gated, slots * shape.ffn);
  layout.Place(rows, slots * shape.hidden * shape.slices);
}

std::span<const std::byte> EarlyWeights(const Queue& queue, const Product& gated) {
  const ProductShape& shape = gated.shape;
  if (shape.format != WeightFormat::kBf16 || shape.rows < 2 * shape.experts) return {};
  const int64_t bytes = std::min<int64_t>(WeightLayout::Of(shape).bytes(), queue.l2_bytes / 4);
  return {static_cast<const std::byte*>(gated.weight), static_cast<size_t>(bytes)};
}

// The rows are not known at start-up, so the kernel follows a rule and not a timing.
cudaError_t LaunchRoutedProduct(const Queue& queue, const Product& product) {
  if (product.shape.fp8_inputs) {
    const bool tall = product.expert_tiles.tile_rows == kFp8TileRows;
    return LaunchFp8Product(queue, product, tall ? Fp8Tile::k256 : Fp8Tile::k128);
  }
  if (!TakesHopperKernels(queue, product.shape.inputs)) {
    return LaunchSm80Product(queue, product);
  }
  if (product.expert_tiles.tile_rows == kRoutedRows) return LaunchTallRoutedProduct(queue, product);
  return LaunchNarrowProduct(queue, product, RoutedWarpgroups(queue, product), /*cluster=*/1);
}

}  // namespace reprise::cuda
