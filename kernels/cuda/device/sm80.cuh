// Ampere's instructions: asynchronous copies and warp-wide matrix products.
//
// In a fragment, lane 4g + t holds columns 2t and 2t + 1 of row g of each 8 x 8 matrix.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/math.cuh"

namespace reprise::cuda {

// A byte address in shared memory.
using SharedAddress = uint32_t;

__device__ inline SharedAddress AddressOf(const void* shared) {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(shared));
}

template <typename T>
__device__ T* PointerTo(SharedAddress address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// A tile of bf16 rows in shared memory. Each row's 16-byte vectors are permuted by the row's
// number, so that eight rows of one column of vectors lie in different banks. With 64 columns this
// is also the "128-byte swizzle" of Hopper's copy engine.
template <int kColumns>
struct SwizzledTile {
  static constexpr int kVectors = kColumns / kVectorElements;
  static constexpr int kRowBytes = kColumns * sizeof(Bf16);

  SharedAddress base;

  __device__ SharedAddress At(int row, int vector) const {
    return base + row * kRowBytes + (vector ^ (kVectors >= 8 ? row % 8 : row / 2 % 4)) * 16;
  }
};

// How L2 should treat what a load brings in.
__device__ inline uint64_t CachePolicy(bool read_once) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

// Starts copying one vector, or zeros if it is not `present`.
__device__ inline void CopyVectorAsync(const void* source, bool present, SharedAddress target) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
}

// The same, with a CachePolicy.
__device__ inline void CopyVectorAsync(const void* source, bool present, SharedAddress target,
                                       uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target),
               "l"(source), "r"(present ? 16 : 0), "l"(policy)
               : "memory");
}

__device__ inline void EndCopyGroup() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most the newest `kPending` groups of this thread's copies are unfinished.
template <int kPending>
__device__ void AwaitCopyGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8 x 8 matrices.
struct Fragments {
  Bf16Pair matrix[4];
};

// Lane 8m + r gives the address of row r of matrix m.
__device__ inline Fragments LoadMatrices(SharedAddress row) {
  Fragments f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(f.matrix[0]), "=r"(f.matrix[1]), "=r"(f.matrix[2]), "=r"(f.matrix[3])
               : "r"(row)
               : "memory");
  return f;
}

__device__ inline Fragments LoadMatricesTransposed(SharedAddress row) {
  Fragments f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(f.matrix[0]), "=r"(f.matrix[1]), "=r"(f.matrix[2]), "=r"(f.matrix[3])
               : "r"(row)
               : "memory");
  return f;
}

__device__ inline Bf16Pair Transposed(Bf16Pair matrix) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

// The left operand of a product: rows [row, row + 16) and columns [16 step, 16 step + 16).
template <int kColumns>
__device__ Fragments LoadLeft(SwizzledTile<kColumns> tile, int row, int step) {
  return LoadMatrices(tile.At(row + LaneIndex() % 16, 2 * step + LaneIndex() / 16));
}

// Two right operands, transposed as products store them: the same part of a tile as LoadLeft.
template <int kColumns>
__device__ Fragments LoadRightRows(SwizzledTile<kColumns> tile, int row, int step) {
  const int lane = LaneIndex();
  return LoadMatrices(tile.At(row + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
}

// Two right operands: rows [16 step, 16 step + 16) and columns [column, column + 16).
template <int kColumns>
__device__ Fragments LoadRightColumns(SwizzledTile<kColumns> tile, int step, int column) {
  const int lane = LaneIndex();
  return LoadMatricesTransposed(tile.At(16 * step + lane % 16, column / 8 + lane / 16));
}

// sums (16 x 16) += left (16 x 16) * right (16 x 16). sums[4j + 2h + c] is row g + 8h, column
// 8j + 2t + c. This step of 16 terms is the unit from which every sum of products is built.
__device__ inline void MultiplyAdd(const Fragments& left, const Fragments& right, float* sums) {
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    float* d = sums + 4 * j;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(left.matrix[0]), "r"(left.matrix[1]), "r"(left.matrix[2]), "r"(left.matrix[3]),
          "r"(right.matrix[2 * j]), "r"(right.matrix[2 * j + 1]));
  }
}

// Rounds 16 x 16 sums. The result is laid out as a left operand.
__device__ inline Fragments RoundToFragments(const float* sums) {
  return {{RoundToPair(sums[0], sums[1]), RoundToPair(sums[2], sums[3]),
           RoundToPair(sums[4], sums[5]), RoundToPair(sums[6], sums[7])}};
}

}  // namespace reprise::cuda
