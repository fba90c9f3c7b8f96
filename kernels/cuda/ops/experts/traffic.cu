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
  for (int tile = 0; tile < tiles; ++tile) {
    const int done = tile * shape.tile_rows;
    traffic.scratch.tiles[first_tile + tile] = {first_slot + done,
                                                min(shape.tile_rows, rows - done), expert};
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
  const int column = AwaitColumn(traffic);
  if (column < 0) return;
  const int64_t width = traffic.x.columns;
  const Bf16Vector vector = LoadVector(traffic.x.data + blockIdx.x * width + column);
  const int32_t* slots = traffic.scratch.slot_of_pair + blockIdx.x * traffic.routing.chosen;
#pragma unroll 8
  for (int i = 0; i < traffic.routing.chosen; ++i) {
    StoreVector(vector, traffic.scratch.rows + slots[i] * width + column);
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

// Plane z of the grid writes the sum of `slices` parts, from part z on.
__global__ void Combine(const __grid_constant__ ExpertTraffic traffic, const Parts shared,
                        int slices, Bf16* out) {
  const int column = AwaitColumn(traffic);
  if (column < 0) return;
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
