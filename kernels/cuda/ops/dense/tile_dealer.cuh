// Deals a routed product's tiles to clusters as they become free. Experts' loads are uneven, so
// with fixed shares some clusters would finish long after the others.
#pragma once

#include "kernels/cuda/device/job_counter.cuh"
#include "kernels/cuda/device/tma.cuh"
#include "kernels/cuda/ops/dense/tiles.cuh"

namespace reprise::cuda {

// A tile has all the slices, and `kOutputs` outputs for each of a cluster's `kCluster` blocks. The
// loading thread of the first block draws each, and posts it in a ring in every block.
template <int kCluster, int kOutputs>
class TileDealer {
  struct alignas(16) Ticket {
    RowTile rows;  // None after the last tile.
    int32_t first_output = 0;
  };
  static constexpr int kTickets = 4;

 public:
  struct Shared {
    // For one thread, before the cluster synchronises.
    __device__ void Initialize(int multiplying_warps) {
      barriers.Initialize(multiplying_warps * kCluster);
    }

    RingBarriers<kTickets> barriers;
    uint4 tickets[kTickets];
  };

  __device__ TileDealer(const Product& product, Shared& shared)
      : product_(product),
        ring_(shared.barriers, kTickets, AddressOf(shared.tickets), sizeof(Ticket)) {}

  // For each block's loading thread. Calls `load(place, stage)` for `stages` stages of each tile.
  template <typename Load>
  __device__ void LoadEach(int stages, const Load& load) {
    const bool draws = blockIdx.x % kCluster == 0;
    const int across = CeilDiv(product_.shape.outputs, kCluster * kOutputs);
    const int tiles = *product_.expert_tiles.count * across;
    const auto ticket_of = [&](int tile) {
      if (tile >= tiles) return Ticket{};
      return Ticket{product_.expert_tiles.tiles[tile / across],
                    tile % across * kCluster * kOutputs};
    };
    int tile = blockIdx.x / kCluster;
    for (Ticket ticket = ticket_of(tile);; ring_.Advance()) {
      ring_.Claim(sizeof(Ticket));
      if (draws) Post(ticket);
      const TilePlace place = Await();
      if (place.rows.rows == 0) return;
      for (int stage = 0; stage < stages; ++stage) {
        // As late as still hides both trips to L2.
        if (draws && stage == max(stages - 2, 0)) {
          tile = DrawJob(product_.expert_tiles.drawn, gridDim.x / kCluster, tiles);
        }
        if (draws && stage == stages - 1) ticket = ticket_of(tile);
        load(place, stage);
      }
    }
  }

  // For each multiplying warp. Calls `multiply(place)` for each tile.
  template <typename Multiply>
  __device__ void MultiplyEach(const Multiply& multiply) {
    for (;; ring_.Advance()) {
      TilePlace place = Await();
      // Through a shuffle, from which the compiler learns that the choice of code does not diverge.
      place.rows.rows = __shfl_sync(kAllLanes, place.rows.rows, 0);
      if (place.rows.rows == 0) return;
      multiply(place);
      ring_.Release<kCluster>();  // Only now is it sure that the loading thread has read it too.
    }
  }

 private:
  __device__ void Post(const Ticket& ticket) const {
    const RowTile& rows = ticket.rows;
    for (int block = 0; block < kCluster; ++block) {
      StoreIntoBlock(block, make_int4(rows.first_row, rows.rows, rows.expert, ticket.first_output),
                     ring_);
    }
  }

  __device__ TilePlace Await() const {
    ring_.AwaitFilled();
    const Ticket ticket = *PointerTo<Ticket>(ring_.memory());
    return {ticket.rows, ticket.first_output + static_cast<int>(blockIdx.x % kCluster) * kOutputs};
  }

  const Product& product_;
  RingCursor ring_;
};

}  // namespace reprise::cuda
