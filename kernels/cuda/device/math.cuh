// The CUDA backend's scalar arithmetic. Each formula has this one definition, wherever it is fused.
#pragma once

#include <cstdint>

#include "kernels/contract/weight.h"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/numerics/bf16.h"
#include "kernels/numerics/elementary.h"

namespace reprise::cuda {

// Two bf16 values in a register, the one at the lower address in the low half.
using Bf16Pair = uint32_t;

__device__ inline Bf16Pair RoundToPair(float low, float high) {
  Bf16Pair pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ inline float LowOf(Bf16Pair pair) { return __uint_as_float(pair << 16); }
__device__ inline float HighOf(Bf16Pair pair) { return __uint_as_float(pair & 0xFFFF0000U); }

// Sixteen bytes, the widest access that a thread can make.
inline constexpr int kVectorElements = 8;
struct alignas(16) Bf16Vector {
  Bf16Pair pairs[kVectorElements / 2];

  __device__ float operator[](int i) const {
    return i % 2 == 0 ? LowOf(pairs[i / 2]) : HighOf(pairs[i / 2]);
  }
};

__device__ inline Bf16Vector LoadVector(const Bf16* source) {
  const uint4 words = *reinterpret_cast<const uint4*>(source);
  return {{words.x, words.y, words.z, words.w}};
}

__device__ inline void StoreVector(const Bf16Vector& vector, Bf16* target) {
  *reinterpret_cast<uint4*>(target) = {vector.pairs[0], vector.pairs[1], vector.pairs[2],
                                       vector.pairs[3]};
}

// Rounds `element(0)` to `element(7)`.
template <typename Element>
__device__ Bf16Vector RoundToVector(const Element& element) {
  Bf16Vector vector;
#pragma unroll
  for (int i = 0; i < kVectorElements / 2; ++i) {
    vector.pairs[i] = RoundToPair(element(2 * i), element(2 * i + 1));
  }
  return vector;
}

// The hardware's approximations are functions of their input alone on any one architecture, and
// the architecture is part of the fingerprint.
__device__ inline float HardwareExp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float HardwareReciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float HardwareSigmoid(float x) {
  return HardwareReciprocal(1.0F + HardwareExp2(x * -kLog2OfE));
}

// f(gate) * up, where f is the activation.
__device__ inline Bf16Pair Gated(Bf16Pair gate, Bf16Pair up, Activation activation) {
  if (activation == Activation::kClampedSwish) {
    const auto clamped = [](float x, float y) {
      x = fminf(x, kGateLimit);
      return x * HardwareReciprocal(1.0F + HardwareExp2(x * (kSwishSlope * -kLog2OfE))) *
             (fmaxf(fminf(y, kGateLimit), -kGateLimit) + 1.0F);
    };
    return RoundToPair(clamped(LowOf(gate), LowOf(up)), clamped(HighOf(gate), HighOf(up)));
  }
  const auto f = [activation](float x) {
    constexpr float kLinear = 1.59576912F * -kLog2OfE;  // 2 sqrt(2 / pi), for base 2.
    const float slope =
        activation == Activation::kSilu ? -kLog2OfE : fmaf(x * x, 0.044715F * kLinear, kLinear);
    return x * HardwareReciprocal(1.0F + HardwareExp2(x * slope));
  };
  return RoundToPair(f(LowOf(gate)) * LowOf(up), f(HighOf(gate)) * HighOf(up));
}

// A rotary embedding's turn of one pair.
__device__ inline float2 Turned(float2 pair, float cosine, float sine) {
  return {fmaf(pair.x, cosine, -(pair.y * sine)), fmaf(pair.y, cosine, pair.x * sine)};
}

__device__ inline Bf16Pair FinitePair(Bf16Pair pair) {
  return FiniteOrClamped({static_cast<uint16_t>(pair)}).bits |
         Bf16Pair{FiniteOrClamped({static_cast<uint16_t>(pair >> 16)}).bits} << 16;
}

__device__ inline float InverseRms(float sum_of_squares, int count, float epsilon) {
  return 1.0F / sqrtf(sum_of_squares / static_cast<float>(count) + epsilon);
}

// Adding -0 changes no number, not even the sign of a zero.
__device__ inline float Gain(float stored, bool adds_one) {
  return stored + (adds_one ? 1.0F : -0.0F);
}

// Combines the values of each aligned group of `kLanes` lanes; every lane gets the result.
template <int kLanes, typename T, typename Combine>
__device__ T ReduceLanes(T value, const Combine& combine) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Combines the values of all threads of the block, in an order fixed by the block's size. Every
// thread gets the result. T{} must be neutral.
template <typename T, typename Combine>
__device__ T ReduceBlock(T value, const Combine& combine) {
  __shared__ T of_warp[kWarpSize];
  value = ReduceLanes<kWarpSize>(value, combine);
  if (LaneIndex() == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = LaneIndex() < blockDim.x / kWarpSize ? of_warp[LaneIndex()] : T{};
  __syncthreads();
  return ReduceLanes<kWarpSize>(value, combine);
}

struct Plus {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Greater {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

}  // namespace reprise::cuda
