// The one definition of attention's softmax, in base 2.
//
// A warp holds 16 query rows in MultiplyAdd's layout: each thread has a quarter of two rows, its
// "halves" 0 and 1. A key that a row may not see scores -infinity and weighs exactly 0, so a tile
// or span that is wholly hidden from a row changes none of its bits.
#pragma once

#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/ops/attention/spans.h"

namespace reprise::cuda {

constexpr int HalfOf(int index) { return index / 2 % 2; }
// The index of a half's `i`th element.
constexpr int InHalf(int half, int i) { return i / 2 * 4 + half * 2 + i % 2; }
// Its column is this plus twice the thread's place in its quad.
constexpr int ColumnOf(int i) { return i / 2 * 8 + i % 2; }

struct Softmax {
  float peak = -0x1p127F;  // The highest scaled score. Finite, so that peak - peak is 0.
  float sum = 0;           // Of 2^(score - peak). Within a span, only of this thread's keys.
};

// Hides from one row the tile's keys past `last_visible`, which counts from the tile's start.
template <int kScores>
__device__ void HideKeys(float (&scores)[kScores], int half, int last_visible) {
  last_visible -= 2 * (LaneIndex() % 4);
#pragma unroll
  for (int i = 0; i < kScores / 2; ++i) {
    if (ColumnOf(i) > last_visible) scores[InHalf(half, i)] = -INFINITY;
  }
}

// The same for the keys before `first_visible`.
template <int kScores>
__device__ void HideEarlyKeys(float (&scores)[kScores], int half, int first_visible) {
  first_visible -= 2 * (LaneIndex() % 4);
#pragma unroll
  for (int i = 0; i < kScores / 2; ++i) {
    if (ColumnOf(i) < first_visible) scores[InHalf(half, i)] = -INFINITY;
  }
}

// The highest of one row's scores, among those of its quad.
template <int kScores>
__device__ float TopScore(const float (&scores)[kScores], int half) {
  // Two chains, even and odd columns, halve the latency.
  float top[2] = {scores[InHalf(half, 0)], scores[InHalf(half, 1)]};
#pragma unroll
  for (int i = 2; i < kScores / 2; ++i) top[i % 2] = fmaxf(top[i % 2], scores[InHalf(half, i)]);
  return ReduceLanes<4>(fmaxf(top[0], top[1]), Greater{});
}

// What one tile of keys adds to a row's span.
class TileSoftmax {
 public:
  // `top` is the row's highest score in the tile.
  __device__ TileSoftmax(Softmax span, float top, float log2_scale)
      : log2_scale_(log2_scale), peak_(fmaxf(span.peak, top * log2_scale)) {}

  __device__ float WeightOf(float score) const {
    return HardwareExp2(fmaf(score, log2_scale_, -peak_));
  }

  // For each of this thread's weights in turn. The even and the odd ones are summed apart.
  __device__ void Add(int i, float weight) {
    sums_[i % 2] = i < 2 ? weight : sums_[i % 2] + weight;
  }

  // Returns the factor for what the span has summed before.
  __device__ float Join(Softmax& span) const {
    const float rescale = HardwareExp2(span.peak - peak_);
    span = {peak_, fmaf(span.sum, rescale, sums_[0] + sums_[1])};
    return rescale;
  }

 private:
  float log2_scale_;
  float peak_;
  float sums_[2];
};

// Turns one row's scores into weights. Returns TileSoftmax::Join's factor.
template <int kScores>
__device__ float WeighTile(float (&scores)[kScores], int half, float log2_scale, Softmax& span) {
  TileSoftmax tile(span, TopScore(scores, half), log2_scale);
#pragma unroll
  for (int i = 0; i < kScores / 2; ++i) {
    float& score = scores[InHalf(half, i)];
    score = tile.WeightOf(score);
    tile.Add(i, score);
  }
  return tile.Join(span);
}

template <int kCount>
__device__ void Rescale(float (&values)[kCount], const float (&factor)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] *= factor[HalfOf(i)];
}

// Adds up the quad's shares of a finished span.
__device__ inline Softmax WholeSpan(Softmax span) {
  return {span.peak, ReduceLanes<4>(span.sum, Plus{})};
}

// How to combine a value of the spans so far with that of the next span.
struct SpanBlend {
  float earlier;
  float later;

  __device__ float operator()(float so_far, float of_span) const {
    return fmaf(of_span, later, so_far * earlier);
  }
};

__device__ inline SpanBlend MergeSpan(Softmax& total, Softmax span) {
  const float peak = fmaxf(total.peak, span.peak);
  const SpanBlend blend = {HardwareExp2(total.peak - peak), HardwareExp2(span.peak - peak)};
  total = {peak, blend(total.sum, span.sum)};
  return blend;
}

// A head's sink as a scaled score, or one that weighs nothing if `sinks` is null.
__device__ inline float SinkOf(const Bf16* sinks, int head) {
  return sinks != nullptr ? ToFloat(sinks[head]) * kLog2OfE : -INFINITY;
}

// Comes once, after the last span.
__device__ inline Softmax WithSink(Softmax total, float sink) {
  return {total.peak, total.sum + HardwareExp2(sink - total.peak)};
}

// Adding zero turns -0 into +0: the sign of a zero may depend on hidden values.
__device__ inline float Normalized(float value, Softmax total) {
  return fmaf(value, HardwareReciprocal(total.sum), 0.0F);
}
__device__ inline Bf16Pair Normalized(float low, float high, Softmax total) {
  return RoundToPair(Normalized(low, total), Normalized(high, total));
}

// A thread's share of two rows, with `kCount` of their values, all in registers.
template <int kCount>
struct RowPair {
  Softmax span[2];
  Softmax total[2];
  float of_span[kCount] = {};
  float merged[kCount] = {};

  __device__ void EndSpan() {
    const SpanBlend blend[2] = {MergeSpan(total[0], WholeSpan(span[0])),
                                MergeSpan(total[1], WholeSpan(span[1]))};
    span[0] = span[1] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      merged[i] = blend[HalfOf(i)](merged[i], of_span[i]);
      of_span[i] = 0;
    }
  }
};

}  // namespace reprise::cuda
