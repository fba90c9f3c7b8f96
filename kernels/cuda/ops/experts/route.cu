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

// For a whole warp. Each lane offers the best of its share of the experts, and the `chosen`-th best
// offer is an order that every chosen expert reaches, and usually few others.
__device__ uint32_t QualifyingOrder(const uint64_t* ranks, const Routing& routing) {
  uint32_t offer = 0;
#pragma unroll 4
  for (int expert = LaneIndex(); expert < routing.experts; expert += kWarpSize) {
    offer = max(offer, static_cast<uint32_t>(ranks[expert] >> 32));
  }
  uint32_t best = 0;
  for (int i = 0; i < routing.chosen; ++i) {
    best = __reduce_max_sync(kAllLanes, offer);
    if (offer == best) offer = 0;
  }
  return best;
}

// Whether this thread's expert is chosen. The warp counts together for each that qualifies.
__device__ bool IsChosen(const uint64_t* ranks, const Routing& routing) {
  const uint32_t least = QualifyingOrder(ranks, routing);
  const bool qualifies = threadIdx.x < routing.experts && ranks[threadIdx.x] >> 32 >= least;
  bool chosen = false;
  for (unsigned lanes = __ballot_sync(kAllLanes, qualifies); lanes != 0; lanes &= lanes - 1) {
    const int lane = __ffs(lanes) - 1;
    const uint64_t rank = ranks[threadIdx.x - LaneIndex() + lane];
    int above = 0;
#pragma unroll 4
    for (int other = LaneIndex(); other < routing.experts; other += kWarpSize) {
      above += ranks[other] > rank;
    }
    above = __reduce_add_sync(kAllLanes, above);
    if (lane == LaneIndex()) chosen = above < routing.chosen;
  }
  return chosen;
}

// WeighChoices, operation for operation, with a lane for each choice. For a whole warp. Lanes
// beyond the choices get nothing of use.
__device__ float WeightOfLane(const float* logits, const float* scales, const Routing& routing,
                              int expert) {
  const bool softmax = routing.scoring == Scoring::kSoftmax;
  const float logit = logits[expert];
  float best = __shfl_sync(kAllLanes, logit, 0);
  for (int i = 1; softmax && i < routing.chosen; ++i) {
    const float other = __shfl_sync(kAllLanes, logit, i);
    if (other > best) best = other;
  }
  const float score = softmax ? Exp2((logit - best) * kLog2OfE) : Sigmoid(logit);
  float total = 0;
  if (routing.renormalize) {
    for (int i = 0; i < routing.chosen; ++i) total += __shfl_sync(kAllLanes, score, i);
    total += 1e-20F;
  } else if (softmax) {
    for (int i = 0; i < routing.experts; ++i) total += Exp2((logits[i] - best) * kLog2OfE);
  } else {
    total = 1;
  }
  const float weight = score / total * routing.scale;
  return scales != nullptr ? weight * scales[expert] : weight;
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
  const bool chosen = IsChosen(ranks, routing);
  const int place = SumOfLowerThreads(chosen);
  if (chosen) choices[place].expert = expert;
  __syncthreads();
  if (routing.chosen <= kWarpSize) {
    if (WarpIndex() > 0) return;
    const int own = choices[min(LaneIndex(), routing.chosen - 1)].expert;
    const float weight = WeightOfLane(logits, router.terms.scales, routing, own);
    if (LaneIndex() < routing.chosen) {
      router.choices[blockIdx.x * routing.chosen + LaneIndex()] = {own, weight};
    }
    return;
  }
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
