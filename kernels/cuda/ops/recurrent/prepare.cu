// The part of a block that does not depend on the state: the convolution, the unit queries and
// keys, and the factors. A thread block takes one key head, and a thread one vector of one row.
#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/ops/recurrent/delta.h"
#include "kernels/host/delta_rows.h"
#include "kernels/numerics/gates.h"

namespace reprise::cuda {
namespace {

constexpr int kHeadVectors = kDeltaDim / kVectorElements;
constexpr int kThreads = kStateBlock * kHeadVectors;
constexpr int kMostChannelVectors = (2 + kMaxDeltaGroup) * kHeadVectors;
constexpr int kWindowRows = kEarlierRows + kStateBlock;
static_assert(kHeadVectors == kStateBlock && DeltaShape::kRateColumns == kVectorElements);

struct Shared {
  KeyBlock heads;  // As SwizzledTiles.
  Bf16Vector recorded[kWindowRows][kMostChannelVectors + 2];
  // For a vector of channels, the taps of each pair of them.
  Bf16Vector taps[kVectorElements / 2][kMostChannelVectors];
  float products[2][kStateBlock][kStateBlock];               // q.k, and k.k
  float coupling[kMaxDeltaGroup][kStateBlock][kStateBlock];  // A
  float log_decay[kMaxDeltaGroup][kStateBlock];              // Of d(i), to base 2.
  float beta[kMaxDeltaGroup][kStateBlock];
};

__device__ void FetchTaps(const DeltaLayer& layer, int head, Shared& shared) {
  constexpr int kOfAHead = kHeadVectors * kConvolutionTaps;  // Vectors.
  const int group = layer.shape.group;
  for (int i = threadIdx.x; i < (2 + group) * kOfAHead; i += kThreads) {
    const int which = i / kOfAHead;
    const Bf16* const taps = which == 0   ? layer.weights.query_taps
                             : which == 1 ? layer.weights.key_taps
                                          : layer.weights.value_taps;
    const int index = which < 2 ? head : head * group + which - 2;
    CopyVectorAsync(taps + (index * kOfAHead + i % kOfAHead) * kVectorElements, true,
                    AddressOf(&shared.taps[i % kConvolutionTaps][i / kConvolutionTaps]));
  }
}

// Positions [begin, end) of the window of the block at `start`.
__device__ void FetchRows(const DeltaRows& rows, int start, int begin, int end, Shared& shared) {
  const int vectors = rows.layer.shape.recorded_columns() / kVectorElements;
  for (int position = begin + WarpIndex(); position < end; position += kThreads / kWarpSize) {
    const SharedAddress row = AddressOf(shared.recorded[position - start + kEarlierRows]);
    for (int vector = LaneIndex(); vector < vectors; vector += kWarpSize) {
      const Bf16* const source = rows.Find(position, vector * kVectorElements);
      CopyVectorAsync(position >= 0 ? source : rows.layer.x.data, position >= 0,
                      row + vector * sizeof(Bf16Vector));
    }
  }
}

// The bound is beyond any sound model, and keeps all that follows from these numbers finite.
__device__ void Convolve(const Shared& shared, int row, int vector, float* out) {
  constexpr float kBound = 0x1p40F;
  Bf16Vector inputs[kConvolutionTaps];
#pragma unroll
  for (int tap = 0; tap < kConvolutionTaps; ++tap) inputs[tap] = shared.recorded[row + tap][vector];
#pragma unroll
  for (int pair = 0; pair < kVectorElements / 2; ++pair) {
    const Bf16Vector taps = shared.taps[pair][vector];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < kConvolutionTaps; ++tap) {
        sum = fmaf(taps[half * kConvolutionTaps + tap], inputs[tap][2 * pair + half], sum);
      }
      sum = fminf(fmaxf(sum, -kBound), kBound);
      out[2 * pair + half] = sum * HardwareSigmoid(sum);
    }
  }
}

// Rows from `count` on are zeros.
__device__ void MakeHeads(int group, int count, Shared& shared, KeyBlock& keys,
                          ValueBlock* values) {
  const int row = threadIdx.x / kHeadVectors;
  const int vector = threadIdx.x % kHeadVectors;
  for (int which = 0; which < 2 + group; ++which) {
    float x[kVectorElements] = {};
    if (row < count) Convolve(shared, row, which * kHeadVectors + vector, x);
    if (which >= 2) {
      StoreVector(RoundToVector([&](int i) { return x[i]; }),
                  &values[which - 2].values[row][vector * kVectorElements]);
      continue;
    }
    float squares = 0;
#pragma unroll
    for (const float each : x) squares = fmaf(each, each, squares);
    squares = ReduceLanes<kHeadVectors>(squares, Plus{}) + kUnitLengthEpsilon;
    const float scale = 1.0F / sqrtf(which == 0 ? squares * kDeltaDim : squares);
    const Bf16Vector unit = RoundToVector([&](int i) { return x[i] * scale; });
    StoreVector(unit, &(which == 0 ? keys.queries : keys.keys)[row][vector * kVectorElements]);
    const SwizzledTile<kDeltaDim> tile{
        AddressOf(which == 0 ? shared.heads.queries : shared.heads.keys)};
    StoreVector(unit, PointerTo<Bf16>(tile.At(row, vector)));
  }
}

// For one warp: the queries, or the keys, times the keys.
__device__ void MultiplyByKeys(int which, Shared& shared) {
  const SwizzledTile<kDeltaDim> left{
      AddressOf(which == 0 ? shared.heads.queries : shared.heads.keys)};
  const SwizzledTile<kDeltaDim> keys{AddressOf(shared.heads.keys)};
  float sums[8] = {};
#pragma unroll
  for (int step = 0; step < kDeltaDim / 16; ++step) {
    MultiplyAdd(LoadLeft(left, 0, step), LoadRightRows(keys, 0, step), sums);
  }
  const int lane = LaneIndex();
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    shared.products[which][lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i];
  }
}

// For whole warps, with a thread for each row of each of kMaxDeltaGroup value heads.
__device__ void MakeRates(const DeltaLayer& layer, int head, int member, int row, int count,
                          Shared& shared) {
  const int group = layer.shape.group;
  float own = 0;
  float beta = 0;
  if (member < group && row < count) {
    const auto* rates = reinterpret_cast<const Bf16*>(
        &shared.recorded[kEarlierRows + row][(2 + group) * kHeadVectors]);
    const int index = head * group + member;
    beta = Sigmoid(ToFloat(rates[member]));
    own = Log2OfDecay(layer.weights.log_rates[index],
                      ToFloat(rates[kVectorElements + member]) + layer.weights.rate_biases[index]);
  }
  float total = 0;
#pragma unroll
  for (int j = 0; j < kStateBlock; ++j) {
    const float term = __shfl_sync(kAllLanes, own, j, kStateBlock);
    if (j <= row) total += term;
  }
  shared.beta[member][row] = beta;
  shared.log_decay[member][row] = total;
}

// A thread takes one element of A and of P.
__device__ void ApplyDecays(int member, Shared& shared, ValueBlock::Factors& factors) {
  const int i = threadIdx.x / kStateBlock;
  const int j = threadIdx.x % kStateBlock;
  const float* const log_decay = shared.log_decay[member];
  const float decay = j <= i ? HardwareExp2(log_decay[i] - log_decay[j]) : 0.0F;
  factors.scores[i][j] = ToBf16(decay * shared.products[0][i][j]);
  shared.coupling[member][i][j] = shared.beta[member][i] * decay * shared.products[1][i][j];
  if (i != kStateBlock - 1) return;
  // The state is multiplied by one of these again and again, so its error must not lean one way.
  factors.from_start[j] = Exp2(log_decay[j]);
  factors.to_end[j] = decay;
}

// One column of T, by forward substitution.
__device__ void Invert(const Shared& shared, int member, int column, ValueBlock::Factors& factors) {
  float solved[kStateBlock];
#pragma unroll
  for (int i = 0; i < kStateBlock; ++i) {
    solved[i] = i == column ? shared.beta[member][i] : 0.0F;
#pragma unroll
    for (int j = 0; j < i; ++j) {
      solved[i] = fmaf(-shared.coupling[member][i][j], solved[j], solved[i]);
    }
    factors.updates[i][column] = ToBf16(solved[i]);
  }
}

__global__ void __launch_bounds__(kThreads, 4) PrepareDeltaBlocks(const DeltaStep delta) {
  extern __shared__ __align__(128) std::byte memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  AllowNextKernel();
  const StepView& step = *delta.step;
  const DeltaLayer& layer = delta.layer;
  const int group = layer.shape.group;
  const int head = blockIdx.x;
  if (blockIdx.y >= step.delta_blocks.size) {
    if (blockIdx.y == 0) AwaitEarlierKernels();
    return;
  }
  FetchTaps(layer, head, shared);

  for (int block = blockIdx.y; block < step.delta_blocks.size; block += gridDim.y) {
    const RecurrentView view = step.recurrent.data[step.delta_blocks.data[block]];
    const RecurrentSequence& sequence = view.sequence;
    const DeltaRows rows{layer, sequence, step.state_pages.data, head};
    const int start = sequence.run.start.position + (block - view.first_block) * kStateBlock;
    const int end = min(start + kStateBlock, sequence.end);
    const int first_new = min(max(sequence.first_position, start - kEarlierRows), end);
    FetchRows(rows, start, start - kEarlierRows, first_new, shared);
    AwaitEarlierKernels();
    FetchRows(rows, start, first_new, end, shared);
    EndCopyGroup();
    AwaitCopyGroups<0>();
    __syncthreads();

    const int64_t index = int64_t{block} * layer.shape.key_heads + head;
    ValueBlock* const values = delta.scratch.value_blocks + index * group;
    MakeHeads(group, end - start, shared, delta.scratch.key_blocks[index], values);
    __syncthreads();

    const int warp = WarpIndex();
    const int half_warp = threadIdx.x / kStateBlock;
    const int in_half = threadIdx.x % kStateBlock;
    if (warp < kMaxDeltaGroup / 2) {
      MakeRates(layer, head, half_warp, in_half, end - start, shared);
    } else if (warp < kMaxDeltaGroup / 2 + 2) {
      MultiplyByKeys(warp - kMaxDeltaGroup / 2, shared);
    }
    __syncthreads();

    for (int member = 0; member < group; ++member) {
      ApplyDecays(member, shared, values[member].factors);
    }
    __syncthreads();
    if (half_warp < group) Invert(shared, half_warp, in_half, values[half_warp].factors);
  }
}

}  // namespace

cudaError_t LaunchPrepareDeltaBlocks(const Queue& queue, const DeltaStep& delta) {
  // As many blocks as a step usually has. The kernel goes on to any others.
  const dim3 grid(delta.layer.shape.key_heads,
                  delta.most_sequences + delta.out.rows / (kStateBlock / 2));
  return Launch<PrepareDeltaBlocks>(queue, {grid, kThreads, sizeof(Shared)}, delta);
}

}  // namespace reprise::cuda
