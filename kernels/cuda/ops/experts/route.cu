// A block takes a row, and a thread an expert. Ranks are distinct, so an expert is chosen when
// fewer than `chosen` others rank above it.
#include "kernels/cuda/device/selection.cuh"
#include "kernels/cuda/ops/experts/experts.h"

namespace reprise::cuda {
namespace {

__device__ int CountAbove(const uint64_t* ranks, int count, int own) {
  int above = 0;
#pragma unroll 8
  for (int other = 0; other < count; ++other) above += ranks[other] > ranks[own];
  return above;
}

__global__ void __launch_bounds__(kMaxExperts) Route(const __grid_constant__ Router router) {
  __shared__ float logits[kMaxExperts];
  __shared__ uint64_t ranks[kMaxExperts];
  __shared__ ExpertChoice choices[kMaxExperts];
  AllowNextKernel();
  const Routing& routing = router.routing;
  const int expert = threadIdx.x;
  const bool exists = expert < routing.experts;
  const float bias = exists && router.terms.bias != nullptr ? router.terms.bias[expert] : 0;
  AwaitEarlierKernels();
  if (exists) {
    logits[expert] = AdjustedLogit(
        router.logits.data[int64_t{blockIdx.x} * router.logits.columns + expert], bias, routing);
    ranks[expert] = ExpertRank(logits[expert], bias, routing, expert);
  }
  __syncthreads();
  if (routing.groups > 1) {
    // A group has two experts or more, so there is a thread for each.
    __shared__ uint64_t group_ranks[kMaxExperts / 2];
    if (threadIdx.x < routing.groups) {
      group_ranks[threadIdx.x] = GroupRank(logits, router.terms.bias, routing, threadIdx.x);
    }
    __syncthreads();
    const int group = expert / (routing.experts / routing.groups);
    if (exists && CountAbove(group_ranks, routing.groups, group) >= routing.chosen_groups) {
      ranks[expert] = 0;
    }
    __syncthreads();
  }
  const bool chosen = exists && CountAbove(ranks, routing.experts, expert) < routing.chosen;
  const int place = SumOfLowerThreads(chosen);
  if (chosen) choices[place].expert = expert;
  __syncthreads();
  if (threadIdx.x == 0) WeighChoices(logits, router.terms.scales, routing, choices);
  __syncthreads();
  if (threadIdx.x < routing.chosen) {
    router.choices[blockIdx.x * routing.chosen + threadIdx.x] = choices[threadIdx.x];
  }
}

}  // namespace

cudaError_t LaunchRoute(const Queue& queue, const Router& router) {
  const int threads = CeilDiv(router.routing.experts, kWarpSize) * kWarpSize;
  return Launch<Route>(queue, {dim3(router.logits.rows), threads}, router);
}

}  // namespace reprise::cuda
