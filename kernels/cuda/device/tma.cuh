// Hopper's copy engine (TMA), and the ring of shared-memory stages that it feeds.
#pragma once

#include <cuda.h>

#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/runtime/tensor_map.h"

namespace reprise::cuda {

// What a box of a tensor map becomes in shared memory.
using BoxTile = SwizzledTile<kBoxColumns>;

// The swizzle repeats every eight rows and is a function of the address, so tiles start on
// multiples of this. A kernel asks for this much extra and aligns its own memory.
inline constexpr int kTileAlignment = 8 * BoxTile::kRowBytes;

__device__ inline SharedAddress AlignedDynamicShared() {
  extern __shared__ uint4 dynamic_shared[];
  return (AddressOf(dynamic_shared) + kTileAlignment - 1) / kTileAlignment * kTileAlignment;
}

// The barriers of a ring, in shared memory. A stage is filled by the copy engine, or else by a
// number of writers, and then released by each of its readers.
template <int kMaxStages>
struct RingBarriers {
  struct {
    uint64_t filled;
    uint64_t released;
  } stage[kMaxStages];

  // For one thread, before the block (or cluster) synchronises.
  __device__ void Initialize(int readers, int writers = 1) {
    for (auto& barriers : stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(AddressOf(&barriers.filled)),
                   "r"(writers));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(AddressOf(&barriers.released)),
                   "r"(readers));
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
};

// Stands for a number of blocks in a cluster that is chosen at the launch.
inline constexpr int kAnyCluster = 0;

// One thread's place in a ring.
class RingCursor {
 public:
  template <int kMaxStages>
  __device__ RingCursor(RingBarriers<kMaxStages>& barriers, int stages, SharedAddress memory,
                        int stage_bytes)
      : barriers_(AddressOf(&barriers)),
        memory_(memory),
        stage_bytes_(stage_bytes),
        stages_(stages) {}

  __device__ SharedAddress memory() const { return memory_ + stage_ * stage_bytes_; }
  __device__ SharedAddress filled_barrier() const { return barriers_ + stage_ * 16; }

  __device__ void Advance() {
    if (++stage_ == stages_) {
      stage_ = 0;
      lap_parity_ ^= 1;
    }
  }

  // For a writer: waits for the readers of the last lap.
  __device__ void AwaitReleased() const { AwaitPhase(released_barrier(), lap_parity_ ^ 1); }

  // The same, and then expects `bytes` from the copy engine.
  __device__ void Claim(int bytes) const {
    AwaitReleased();
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(filled_barrier()),
                 "r"(bytes)
                 : "memory");
  }

  // As Claim, for the same stage in a block of this cluster, and without the wait.
  __device__ void ExpectInBlock(int block, int bytes) const {
    asm volatile(
        "{ .reg .b32 remote;\n"
        "mapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [remote], %2; }" ::"r"(filled_barrier()),
        "r"(block), "r"(bytes)
        : "memory");
  }

  // For a whole warp, which counts as one writer.
  __device__ void Fill() const {
    __syncwarp();
    if (LaneIndex() == 0) FillAsThread();
  }

  // This thread counts as one writer.
  __device__ void FillAsThread() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(filled_barrier()) : "memory");
  }

  // This thread counts as one writer, once its calls of CopyVectorAsync have taken effect.
  __device__ void FillOnceCopied() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(filled_barrier())
                 : "memory");
  }

  __device__ void AwaitFilled() const { AwaitPhase(filled_barrier(), lap_parity_); }

  // For a whole warp, which counts as one reader in each block of its cluster.
  template <int kClusterBlocks = 1>
  __device__ void Release() const {
    const int blocks = kClusterBlocks == kAnyCluster ? ClusterBlocks() : kClusterBlocks;
    if (LaneIndex() >= blocks) return;
    if (blocks == 1) {
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(released_barrier()) : "memory");
    } else {
      asm volatile(
          "{ .reg .b32 remote;\n"
          "mapa.shared::cluster.u32 remote, %0, %1;\n"
          "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(released_barrier()),
          "r"(LaneIndex())
          : "memory");
    }
  }

  // For a writer after its last stage: a block's barriers must outlast its partners' last releases.
  __device__ void AwaitAllReleased() {
    for (int stage = 0; stage < stages_; ++stage, Advance()) AwaitReleased();
  }

 private:
  __device__ SharedAddress released_barrier() const { return filled_barrier() + 8; }

  __device__ static void AwaitPhase(SharedAddress barrier, uint32_t parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }

  SharedAddress barriers_;
  SharedAddress memory_;
  int stage_bytes_;
  int stages_;
  int stage_ = 0;
  uint32_t lap_parity_ = 0;
};

// A box's first element in its tensor.
struct BoxCorner {
  int column = 0;
  int row = 0;
  int plane = 0;
};

// Copies a box to `offset` in the cursor's stage. Elements outside the tensor arrive as zeros.
__device__ inline void LoadBox(const CUtensorMap& map, BoxCorner corner, const RingCursor& ring,
                               int offset, uint64_t policy = CachePolicy(false)) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2,%3,%4}], [%5], %6;" ::"r"(ring.memory() + offset),
      "l"(&map), "r"(corner.column), "r"(corner.row), "r"(corner.plane), "r"(ring.filled_barrier()),
      "l"(policy)
      : "memory");
}

// The same, into every block of the cluster.
__device__ inline void LoadBoxIntoCluster(const CUtensorMap& map, BoxCorner corner,
                                          const RingCursor& ring, int offset, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2,%3,%4}], [%5], %6, %7;" ::"r"(
          ring.memory() + offset),
      "l"(&map), "r"(corner.column), "r"(corner.row), "r"(corner.plane), "r"(ring.filled_barrier()),
      "h"(static_cast<uint16_t>((1 << ClusterBlocks()) - 1)), "l"(policy)
      : "memory");
}

// As LoadBox, for plain bytes. Their number and both their addresses are multiples of 16.
__device__ inline void LoadBytes(const void* source, int bytes, const RingCursor& ring, int offset,
                                 uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(ring.memory() + offset),
      "l"(source), "r"(bytes), "r"(ring.filled_barrier()), "l"(policy)
      : "memory");
}

// Starts writing `words` to `offset` in the cursor's stage in a block of this cluster, where they
// count as 16 bytes from the copy engine.
__device__ inline void StoreIntoBlock(int block, int4 words, const RingCursor& ring,
                                      int offset = 0) {
  asm volatile(
      "{ .reg .b32 stage, filled;\n"
      "mapa.shared::cluster.u32 stage, %0, %2;\n"
      "mapa.shared::cluster.u32 filled, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
      "[stage], {%3,%4,%5,%6}, [filled]; }" ::"r"(ring.memory() + offset),
      "r"(ring.filled_barrier()), "r"(block), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
      : "memory");
}

// As LoadBytes, from the cursor's stage to the same one in another block of this cluster.
__device__ inline void CopyIntoBlock(int block, const RingCursor& ring, int bytes) {
  asm volatile(
      "{ .reg .b32 target, filled;\n"
      "mapa.shared::cluster.u32 target, %0, %2;\n"
      "mapa.shared::cluster.u32 filled, %1, %2;\n"
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes "
      "[target], [%0], %3, [filled]; }" ::"r"(ring.memory()),
      "r"(ring.filled_barrier()), "r"(block), "r"(bytes)
      : "memory");
}

// Starts bringing a box into L2.
__device__ inline void PrefetchBox(const CUtensorMap& map, BoxCorner corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1,%2,%3}];" ::"l"(&map),
               "r"(corner.column), "r"(corner.row), "r"(corner.plane)
               : "memory");
}

__device__ inline void PrefetchMap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Shows the copy engine, and a warpgroup's products, the shared memory that this thread sees.
__device__ inline void PublishToCopyEngine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Starts copying a box out of shared memory. Elements outside the tensor are dropped.
__device__ inline void StoreBox(SharedAddress source, const CUtensorMap& map, BoxCorner corner) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1,%2,%3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(corner.column), "r"(corner.row), "r"(corner.plane), "r"(source)
      : "memory");
}

// As StoreBox, but each element becomes bf16(what it was + the box's), with subnormal numbers kept.
__device__ inline void AddBox(SharedAddress source, const CUtensorMap& map, BoxCorner corner) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group [%0, {%1,%2,%3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(corner.column), "r"(corner.row), "r"(corner.plane), "r"(source)
      : "memory");
}

// Waits until this thread's StoreBox and AddBox calls have read their sources.
__device__ inline void AwaitStoreSources() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

__device__ inline void StoreMatrices(const Fragments& f, SharedAddress row) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row),
               "r"(f.matrix[0]), "r"(f.matrix[1]), "r"(f.matrix[2]), "r"(f.matrix[3])
               : "memory");
}

__device__ inline void StoreMatricesTransposed(const Fragments& f, SharedAddress row) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row),
               "r"(f.matrix[0]), "r"(f.matrix[1]), "r"(f.matrix[2]), "r"(f.matrix[3])
               : "memory");
}

}  // namespace reprise::cuda
