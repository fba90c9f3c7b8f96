#include "kernels/cuda/experts/experts.h"

#include <algorithm>
#include <bit>

namespace reprise::cuda {

SlotShape::SlotShape(const Routing& routing, int rows) {
  const int pairs = rows * routing.chosen;
  // Twice the mean load, so that most experts fit one tile and their weights are read once.
  const int wanted = std::min(rows, 2 * CeilDiv(pairs, routing.experts));
  tile_rows = std::clamp<int>(std::bit_ceil<unsigned>(wanted), 8, kWideRows);
  grain = tile_rows == kWideRows ? kWideRowGrain : 1;
  const int busy_experts = std::min(pairs, routing.experts);
  most_slots = pairs + busy_experts * (grain - 1);
  most_tiles = busy_experts + (pairs - busy_experts) / tile_rows;
}

void ExpertScratch::LayOut(const ProgramSpec& spec, ScratchLayout& layout) {
  const ExpertShape& shape = spec.experts;
  const int64_t slots = SlotShape(shape.routing, spec.max_rows).most_slots;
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
  if (tile_rows == kWideRows) return LaunchWideProduct(queue, product, /*paired=*/false);
  return LaunchNarrowProduct(queue, product, /*warpgroups=*/tile_rows <= 16 ? 1 : 2);
}

}  // namespace reprise::cuda
