#include "kernels/cuda/experts/experts.h"

#include <algorithm>
#include <bit>

namespace reprise::cuda {

bool TakesTallTiles(const Queue& queue, const Weight* weight) {
  return queue.hopper && weight != nullptr && weight->spec().format == WeightFormat::kBf16;
}

SlotShape::SlotShape(const Routing& routing, int rows, bool tall)
    : most_slots(rows * routing.chosen) {
  // Twice the mean load, so that most experts fit one tile and their weights are read once.
  const int wanted = std::min(rows, 2 * CeilDiv(most_slots, routing.experts));
  tile_rows = std::clamp<int>(std::bit_ceil<unsigned>(wanted), 8, 128);
  if (tall && tile_rows >= 16) tile_rows = kRoutedRows;
  const int busy_experts = std::min(most_slots, routing.experts);
  most_tiles = busy_experts + (most_slots - busy_experts) / tile_rows;
}

void ExpertScratch::LayOut(const ProgramSpec& spec, ScratchLayout& layout) {
  const ExpertShape& shape = spec.experts;
  const int64_t slots = int64_t{spec.max_rows} * shape.routing.chosen;
  layout.Place(slot_of_pair, slots);
  layout.Place(tiles, slots);
  layout.Place(tile_count, 1);
  layout.Place(gated, slots * shape.ffn);
  layout.Place(rows, slots * shape.hidden * shape.slices);
}

// The rows are not known at start-up, so the kernel follows a rule and not a timing.
cudaError_t LaunchRoutedProduct(const Queue& queue, const Product& product) {
  if (!queue.hopper || product.shape.format != WeightFormat::kBf16 || product.shape.inputs == 0) {
    return LaunchSm80Product(queue, product);
  }
  const int tile_rows = product.expert_tiles.tile_rows;
  if (tile_rows == kRoutedRows) return LaunchTallRoutedProduct(queue, product);
  return LaunchNarrowProduct(queue, product, /*warpgroups=*/tile_rows <= 16 ? 1 : 2);
}

}  // namespace reprise::cuda
