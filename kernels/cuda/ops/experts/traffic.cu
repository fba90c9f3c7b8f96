#include "kernels/cuda/device/l2.cuh"
#include "kernels/cuda/device/selection.cuh"
#include "kernels/cuda/ops/experts/experts.h"

namespace reprise::cuda {
namespace {

constexpr int kRowThreads = 128;

// One block: a counting sort, in which thread e speaks for expert e.
__global__ void __launch_bounds__(kMaxExperts)
    AssignSlots(const __grid_constant__ ExpertTraffic traffic) {
  __shared__ int cursor[kMaxExperts];
  AllowNextKernel();
  const int expert = threadIdx.x;
  const int pairs = *traffic.real_rows * traffic.routing.chosen;
  cursor[expert] = 0;
  __syncthreads();
  AwaitEarlierKernels();
#pragma unroll 4
  for (int pair = threadIdx.x; pair < pairs; pair += kMaxExperts) {
    atomicAdd(&cursor[traffic.choices[pair].expert], 1);
  }
  __syncthreads();

  const SlotShape& shape = traffic.slots;
  const int rows = cursor[expert];
  const int tiles = CeilDiv(rows, shape.tile_rows);
  const int first_slot = SumOfLowerThreads(rows);
  const int first_tile = SumOfLowerThreads(tiles);
  // Tall tiles get even shares: a few rows left over would have the tensor cores wait for weights.
  const int height = shape.tile_rows == kRoutedRows && tiles > 1
                         ? CeilDiv(rows, tiles * kRoutedRowStep) * kRoutedRowStep
                         : shape.tile_rows;
  for (int tile = 0; tile < tiles; ++tile) {
    const int done = tile * height;
    traffic.scratch.tiles[first_tile + tile] = {first_slot + done, min(height, rows - done),
                                                expert};
  }
  if (expert == kMaxExperts - 1) *traffic.scratch.tile_count = first_tile + tiles;
  cursor[expert] = first_slot;
  __syncthreads();
#pragma unroll 4
  for (int pair = threadIdx.x; pair < pairs; pair += kMaxExperts) {
    traffic.scratch.slot_of_pair[pair] = atomicAdd(&cursor[traffic.choices[pair].expert], 1);
  }
}

// The next two kernels give a thread one vector of one row. Returns its column, or -1 if it has
// none; either way the earlier kernels have then finished.
__device__ int AwaitColumn(const ExpertTraffic& traffic) {
  AllowNextKernel();
  const int column = (blockIdx.y * kRowThreads + threadIdx.x) * kVectorElements;
  const bool real = blockIdx.x < *traffic.real_rows && column < traffic.x.columns;
  AwaitEarlierKernels();
  return real ? column : -1;
}

dim3 RowGrid(const ExpertTraffic& traffic, int planes = 1) {
  return dim3(traffic.x.rows, CeilDiv(traffic.x.columns, kRowThreads * kVectorElements), planes);
}

__global__ void FillSlots(const __grid_constant__ ExpertTraffic traffic) {
  constexpr int kMostFetchers = 1024;  // Later blocks are unlikely to start early.
  const int fetchers = min(gridDim.x, kMostFetchers);
  if (blockIdx.y == 0 && blockIdx.x < fetchers) {
    PrefetchToL2(traffic.early_weights.data(), traffic.early_weights.size(),
                 blockIdx.x * kRowThreads + threadIdx.x, fetchers * kRowThreads);
  }
  const int column = AwaitColumn(traffic);
  if (column < 0) return;
  const int64_t width = traffic.x.columns;
  const Bf16Vector vector = LoadVector(traffic.x.data + blockIdx.x * width + column);
  const int32_t* slots = traffic.scratch.slot_of_pair + blockIdx.x * traffic.routing.chosen;
#pragma unroll 8
  for (int i = 0; i < traffic.routing.chosen; ++i) {
    StoreVectorInL2(vector, traffic.scratch.rows + slots[i] * width + column,
                    traffic.slots.stay_in_l2);
  }
}

template <bool kBiased>
__device__ Bf16Vector CombinedPart(const ExpertTraffic& traffic, const Parts& shared, int slice,
                                   int column) {
  constexpr int kAtOnce = kBiased ? 4 : 8;  // Loaded together, to pay memory's latency once.
  const int64_t width = traffic.x.columns;
  const int chosen = traffic.routing.chosen;
  const Bf16* results = traffic.scratch.rows + slice * width * traffic.slots.most_slots + column;
  Bf16Vector start = {};
  if (shared.count > 0) {
    start = LoadVector(shared.first.data + (slice * traffic.x.rows + blockIdx.x) * width + column);
  }
  float total[kVectorElements];
#pragma unroll
  for (int e = 0; e < kVectorElements; ++e) total[e] = start[e];
  for (int first = 0; first < chosen; first += kAtOnce) {
    float weight[kAtOnce];
    Bf16Vector result[kAtOnce];
    Bf16Vector bias[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int pair = blockIdx.x * chosen + min(first + i, chosen - 1);
      weight[i] = traffic.choices[pair].weight;
      result[i] = LoadVector(results + traffic.scratch.slot_of_pair[pair] * width);
      if (kBiased) {
        bias[i] = LoadVector(traffic.down_bias + traffic.choices[pair].expert * width + column);
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= chosen) continue;
#pragma unroll
      for (int e = 0; e < kVectorElements; ++e) {
        total[e] = fmaf(weight[i], kBiased ? result[i][e] + bias[i][e] : result[i][e], total[e]);
      }
    }
  }
  return RoundToVector([&](int e) { return total[e]; });
}

// For a whole block of Combine: discards the results that it has read, and its share of what the
// second product read.
__device__ void DiscardSlots(const ExpertTraffic& traffic, int slices) {
  constexpr int kBlockColumns = kRowThreads * kVectorElements;
  constexpr int kSharers = 16;  // One for each line of a result.
  const int chosen = traffic.routing.chosen;
  const int first_column = blockIdx.y * kBlockColumns;
  __syncthreads();
  for (int i = threadIdx.x / kSharers; i < slices * chosen; i += kRowThreads / kSharers) {
    const int64_t result = (blockIdx.z + i / chosen) * traffic.slots.most_slots +
                           traffic.scratch.slot_of_pair[blockIdx.x * chosen + i % chosen];
    DiscardFromL2(traffic.scratch.rows + result * traffic.x.columns + first_column,
                  min(kBlockColumns, traffic.x.columns - first_column), threadIdx.x % kSharers,
                  kSharers);
  }
  if (blockIdx.y > 0 || blockIdx.z > 0) return;
  const int count = chosen * traffic.ffn;
  DiscardFromL2(traffic.scratch.gated + int64_t{blockIdx.x} * count, count, threadIdx.x,
                kRowThreads);
}

__device__ void CombineVector(const ExpertTraffic& traffic, const Parts& shared, int slices,
                              int column, Bf16* out) {
  float sum[kVectorElements];
  for (int i = 0; i < slices; ++i) {
    const int slice = blockIdx.z + i;
    const Bf16Vector part = slice == 0 && traffic.down_bias != nullptr
                                ? CombinedPart<true>(traffic, shared, slice, column)
                                : CombinedPart<false>(traffic, shared, slice, column);
#pragma unroll
    for (int e = 0; e < kVectorElements; ++e) sum[e] = i == 0 ? part[e] : sum[e] + part[e];
  }
  const int64_t row = blockIdx.z * traffic.x.rows + blockIdx.x;
  StoreVector(RoundToVector([&](int e) { return sum[e]; }), out + row * traffic.x.columns + column);
}

// Plane z of the grid writes the sum of `slices` parts, from part z on.
__global__ void Combine(const __grid_constant__ ExpertTraffic traffic,
                        const __grid_constant__ Parts shared, int slices, Bf16* out) {
  const bool discards = traffic.slots.stay_in_l2 && blockIdx.x < *traffic.real_rows;
  const int column = AwaitColumn(traffic);
  if (column >= 0) CombineVector(traffic, shared, slices, column, out);
  if (discards) DiscardSlots(traffic, slices);
}

}  // namespace

cudaError_t LaunchDispatch(const Queue& queue, const ExpertTraffic& traffic) {
  if (const cudaError_t error = Launch<AssignSlots>(queue, {dim3(1), kMaxExperts}, traffic)) {
    return error;
  }
  return Launch<FillSlots>(queue, {RowGrid(traffic), kRowThreads}, traffic);
}

cudaError_t LaunchCombine(const Queue& queue, const ExpertTraffic& traffic, Parts shared,
                          int slices, bool add, Bf16* out) {
  return Launch<Combine>(queue, {RowGrid(traffic, add ? 1 : slices), kRowThreads}, traffic, shared,
                         add ? slices : 1, out);
}

}  // namespace reprise::cuda
