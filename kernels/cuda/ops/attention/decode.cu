// Attention for a few query rows, which is a race to read the cache. A block's four warps all hold
// the same rows: they divide a tile's keys to score and weigh them, exchange the weights, and
// divide the dimensions to add the values. Keys and values take turns in three buffers, so that two
// copies are always in flight. One block with six buffers, in place of two with three, makes a step
// 1% faster at batch 16 and 5% to 7% slower from batch 64. Loading page numbers ahead gains
// nothing.
#include <algorithm>

#include "kernels/cuda/device/fp8_cache.cuh"
#include "kernels/cuda/device/job_counter.cuh"
#include "kernels/cuda/ops/attention/job.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

template <int kHeadDim, KvFormat kFormat>
class DecodeJob {
  using Tiles = HeadTiles<kHeadDim>;
  static constexpr bool kFp8 = kFormat == KvFormat::kFp8;
  using Tile = SwizzledTile<kFp8 ? Tiles::kWidth / 2 : Tiles::kWidth>;
  static constexpr int kBuffers = kFp8 ? 4 : 3;  // Smaller copies need more in flight.
  static constexpr int kTileScores = Tiles::kScores;
  static constexpr int kSteps = kHeadDim / 16;
  // A buffer of FP8 ends with both exponents of each key.
  static constexpr int kTileBytes = Tiles::kKeys * Tile::kRowBytes;
  static constexpr int kBufferBytes = kTileBytes + (kFp8 ? 2 * kLongestKeyTile : 0);
  // The widest queries do not fit in registers, and are read again for each tile.
  static constexpr bool kHoldsQueries = kHeadDim <= 256;

 public:
  static constexpr int kSharedBytes = kBuffers * kBufferBytes;

  __device__ DecodeJob(const AttentionJob<kHeadDim>& job, SharedAddress memory, float log2_scale)
      : job_(job), memory_(memory), log2_scale_(log2_scale), warp_(WarpIndex()) {}

  __device__ void Run() {
#pragma unroll
    for (int turn = 0; turn < kBuffers; ++turn) StartCopy(turn);
    job_.AwaitNewRows();
    LoadQueries();
    job_.Resume(0, warp_ * kWarpDims, rows_);
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      const int key = job_.FirstKey(tile);
      if (tile > 0 && StartsSpan(key)) rows_.EndSpan();

      tile == 0 ? AwaitCopyGroups<kBuffers - 1>() : AwaitCopyGroups<kBuffers - 2>();
      __syncthreads();
      if (tile > 0) StartCopy(2 * tile + kBuffers - 1);
      Weights weights;
      WeighKeys(key, Buffer(2 * tile), weights);
      AwaitCopyGroups<kBuffers - 2>();
      __syncthreads();
      StartCopy(2 * tile + kBuffers);
      if constexpr (kFp8) {
        AddFp8Values(Buffer(2 * tile + 1), KeysFrom(key), weights);
      } else {
        AddValues(Buffer(2 * tile + 1), weights);
      }
    }
    rows_.EndSpan();
    job_.Store(0, warp_ * kWarpDims, rows_.total, rows_.merged);
  }

 private:
  static constexpr int kWarpKeys = std::max(16, Tiles::kKeys / kWarps);
  static constexpr int kScoringWarps = Tiles::kKeys / kWarpKeys;
  static constexpr int kWarpDims = Tiles::kWidth / kWarps;

  using Weights = Fragments[Tiles::kKeySteps];

  // Turn 2i is tile i's keys, and turn 2i + 1 its values.
  __device__ Tile Buffer(int turn) const { return {memory_ + turn % kBuffers * kBufferBytes}; }
  __device__ static SharedAddress ExponentsOf(Tile tile, int key) {
    return tile.base + kTileBytes + 2 * key;
  }

  __device__ void StartCopy(int turn) const {
    if (const int key = job_.FirstKey(turn / 2); key < job_.task.key_end) {
      if (key + Tiles::kKeys > job_.task.old_keys) job_.AwaitNewRows();
      const KvPart part = turn % 2 == 0 ? KvPart::kKey : KvPart::kValue;
      if constexpr (kFp8) {
        CopyCodes(part, key, Buffer(turn));
      } else {
        job_.template CopyTile<kThreads, /*kReadOnce=*/true>(part, key, Buffer(turn));
      }
    }
    EndCopyGroup();
  }

  // Widening leaves few instructions to spare, so all of a thread's rows are in one page.
  __device__ void CopyCodes(KvPart part, int first_key, Tile tile) const {
    constexpr unsigned kPageThreads = kThreads * kLeastPage / Tiles::kKeys;
    constexpr int kRowsAtOnce = kPageThreads / Tile::kVectors;
    const unsigned first_row = threadIdx.x / kPageThreads * kLeastPage;
    const unsigned own = threadIdx.x % kPageThreads;
    const unsigned row = own / Tile::kVectors;
    const unsigned vector = own % Tile::kVectors;
    const int key = first_key + static_cast<int>(first_row);
    const bool present = key < job_.task.key_end;
    const auto [codes, exponents] = job_.Fp8RowOf(part, key);
    if (own < 2) {
      CopyVectorAsync(exponents + own * sizeof(uint4), present,
                      ExponentsOf(tile, first_row) + own * sizeof(uint4));
    }
    if (vector * sizeof(uint4) >= kHeadDim) return;
    const uint8_t* source = codes + row * kHeadDim + vector * sizeof(uint4);
    const uint64_t policy = CachePolicy(/*read_once=*/true);
#pragma unroll
    for (int i = 0; i < kLeastPage; i += kRowsAtOnce) {
      CopyVectorAsync(source + i * kHeadDim, present, tile.At(first_row + row + i, vector), policy);
    }
  }

  // Not through L1, which only AwaitEarlierKernels is sure to have rid of an earlier layer's.
  __device__ Fragments ReadQueries(int step) const {
    Fragments queries;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = LaneIndex() / 4 + 8 * half;
      const auto* pairs = reinterpret_cast<const Bf16Pair*>(job_.Query(row)) + LaneIndex() % 4;
      queries.matrix[half] = row < job_.rows() ? __ldcg(pairs + 8 * step) : 0;
      queries.matrix[2 + half] = row < job_.rows() ? __ldcg(pairs + 8 * step + 4) : 0;
    }
    return queries;
  }

  __device__ void LoadQueries() {
#pragma unroll
    for (int step = 0; kHoldsQueries && step < kSteps; ++step) queries_[step] = ReadQueries(step);
  }

  __device__ Fragments Queries(int step) const {
    return kHoldsQueries ? queries_[step] : ReadQueries(step);
  }

  // Adds the products of this warp's keys to `scores`.
  __device__ void MultiplyKeys(Tile keys, float* scores) const {
    const int first_key = warp_ * kWarpKeys;
    Bf16Pair factors[kWarpKeys / 8];
#pragma unroll
    for (int i = 0; kFp8 && i < kWarpKeys / 8; ++i) {
      factors[i] =
          SameFactors(*PointerTo<uint8_t>(ExponentsOf(keys, first_key + 8 * i + LaneIndex() / 4)));
    }
#pragma unroll
    for (int step = 0; step < kSteps; step += kFp8 ? 2 : 1) {
#pragma unroll
      for (int key = 0; key < kWarpKeys; key += 16) {
        const Fragments loaded = LoadRightRows(keys, first_key + key, kFp8 ? step / 2 : step);
        if constexpr (kFp8) {
          const Bf16Pair upper = factors[key / 8];
          const Bf16Pair lower = factors[key / 8 + 1];
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            MultiplyAdd(
                Queries(step + i),
                {{WidenEven(loaded.matrix[i], upper), WidenOdd(loaded.matrix[i], upper),
                  WidenEven(loaded.matrix[2 + i], lower), WidenOdd(loaded.matrix[2 + i], lower)}},
                scores + key / 2);
          }
        } else {
          MultiplyAdd(Queries(step), loaded, scores + key / 2);
        }
      }
    }
  }

  // Keys past the task's end weigh nothing, so they need not be widened.
  __device__ int KeysFrom(int key) const { return job_.task.key_end - key; }

  __device__ bool ScoresKeys() const { return kScoringWarps == kWarps || warp_ < kScoringWarps; }

  // Calls `visit(half, row)` for this thread's rows, but for a half that no thread has.
  template <typename Visit>
  __device__ void ForEachRow(const Visit& visit) const {
    visit(0, LaneIndex() / 4);
    if (job_.rows() > 8) visit(1, LaneIndex() / 4 + 8);
  }

  // Each warp scores and weighs its own keys. The weights go where the keys were, for all to read.
  __device__ void WeighKeys(int key, Tile keys, Weights& weights) {
    __shared__ __align__(16) float tops[kDecodeRows][kWarps];
    float own[kTileScores / kScoringWarps] = {};
    if (ScoresKeys() && (!kFp8 || warp_ * kWarpKeys < KeysFrom(key))) MultiplyKeys(keys, own);
    ForEachRow([&](int half, int row) {
      job_.Hide(own, half, row, key + warp_ * kWarpKeys);
      tops[row][warp_] = ScoresKeys() ? TopScore(own, half) : -INFINITY;
    });
    __syncthreads();

    const auto softmax_of = [&](int half, int row) {
      const float4 top = *reinterpret_cast<const float4*>(tops[row]);
      return TileSoftmax(rows_.span[half], fmaxf(fmaxf(top.x, top.y), fmaxf(top.z, top.w)),
                         log2_scale_);
    };
    // A row's weights for one step of keys.
    const auto exchange = [&](int half, int step) {
      return PointerTo<float4>(keys.base) + (2 * step + half) * kWarpSize + LaneIndex();
    };
    ForEachRow([&](int half, int row) {
      if (!ScoresKeys()) return;
      const TileSoftmax softmax = softmax_of(half, row);
#pragma unroll
      for (int step = 0; step < kWarpKeys / 16; ++step) {
        const auto weight = [&](int i) {
          return softmax.WeightOf(own[InHalf(half, 4 * step + i)]);
        };
        *exchange(half, warp_ * kWarpKeys / 16 + step) = {weight(0), weight(1), weight(2),
                                                          weight(3)};
      }
    });
    __syncthreads();

#pragma unroll
    for (Fragments& of_step : weights) of_step = {};
    float rescale[2] = {1, 1};
    ForEachRow([&](int half, int row) {
      TileSoftmax softmax = softmax_of(half, row);
#pragma unroll
      for (int step = 0; step < Tiles::kKeySteps; ++step) {
        const float4 loaded = *exchange(half, step);
        const float four[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) softmax.Add(4 * step + i, four[i]);
        weights[step].matrix[half] = RoundToPair(four[0], four[1]);
        weights[step].matrix[2 + half] = RoundToPair(four[2], four[3]);
      }
      rescale[half] = softmax.Join(rows_.span[half]);
    });
    Rescale(rows_.of_span, rescale);
  }

  __device__ void AddValues(Tile values, const Weights& weights) {
#pragma unroll
    for (int step = 0; step < Tiles::kKeySteps; ++step) {
#pragma unroll
      for (int dim = 0; dim < kWarpDims; dim += 16) {
        MultiplyAdd(weights[step], LoadRightColumns(values, step, warp_ * kWarpDims + dim),
                    rows_.of_span + dim / 2);
      }
    }
  }

  // One load has sixteen dimensions of two steps of keys.
  __device__ void AddFp8Values(Tile values, int keys, const Weights& weights) {
#pragma unroll
    for (int key = 0; key < Tiles::kKeys; key += 32) {
      if (key > 0 && key >= keys) break;
      Bf16Pair factors[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const SharedAddress two_keys = ExponentsOf(values, key + 8 * i + 2 * (LaneIndex() % 4));
        factors[i] = TwoFactors(*PointerTo<uint32_t>(two_keys) >> 8);
      }
#pragma unroll
      for (int dim = 0; dim < kWarpDims; dim += 16) {
        const Fragments loaded =
            LoadMatricesTransposed(values.At(key + LaneIndex(), (warp_ * kWarpDims + dim) / 16));
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          const uint32_t early = loaded.matrix[i];
          const uint32_t late = loaded.matrix[i + 1];
          MultiplyAdd(weights[key / 16 + i / 2],
                      {{WidenEven(early, factors[i]), WidenEven(late, factors[i + 1]),
                        WidenOdd(early, factors[i]), WidenOdd(late, factors[i + 1])}},
                      rows_.of_span + dim / 2);
        }
      }
    }
  }

  const AttentionJob<kHeadDim>& job_;
  const SharedAddress memory_;
  const float log2_scale_;
  const int warp_;
  Fragments queries_[kSteps];
  RowPair<kWarpDims / 2> rows_;
};

// For a whole block, after each of its jobs: returns the next that no block has, or `jobs` or more.
// Blocks that start late, behind the prefill kernel, thus take fewer.
__device__ int TakeJob(uint32_t* jobs_taken, int jobs) {
  __shared__ int next;
  if (jobs <= gridDim.x) return jobs;
  if (threadIdx.x == 0) next = DrawJob(jobs_taken, gridDim.x, jobs);
  __syncthreads();  // And the last job's values have been read.
  return __shfl_sync(kAllLanes, next, 0);
}

template <int kHeadDim, KvFormat kFormat>
__global__ void __launch_bounds__(kThreads, MostDecodeBlocks(kHeadDim, kFormat))
    DecodeAttention(const __grid_constant__ Attention attention) {
  // Rows that straddle lines of 128 bytes cost a step of batch 256 about 3% on an H100.
  extern __shared__ __align__(128) uint4 dynamic_shared[];
  AllowNextKernel();
  const DeviceSpan<AttentionTask> tasks = attention.tasks().decode;
  const int kv_heads = attention.kv.attention.kv_heads;
  const int jobs = tasks.size * kv_heads;
  for (int index = blockIdx.x; index < jobs; index = TakeJob(attention.jobs_taken, jobs)) {
    const AttentionJob<kHeadDim> job(attention, tasks.data[index / kv_heads], index % kv_heads);
    __builtin_assume(!job.shared());
    DecodeJob<kHeadDim, kFormat>(job, AddressOf(dynamic_shared), attention.log2_scale).Run();
  }
  // Blocks with no job leave at once, to make room for the next product's early loads.
  if (blockIdx.x == 0) AwaitEarlierKernels();
}

}  // namespace

int ResidentDecodeBlocks(const Queue& queue, const AttentionShape& shape) {
  int blocks = 1;
  WithHeads(shape, [&]<int kHeadDim, KvFormat kFormat>() {
    blocks = std::min(MostDecodeBlocks(kHeadDim, kFormat),
                      queue.BlocksThatFit(DecodeJob<kHeadDim, kFormat>::kSharedBytes));
    return cudaSuccess;
  });
  return blocks * queue.multiprocessors;
}

cudaError_t LaunchDecodeAttention(const Queue& queue, const Attention& attention) {
  const dim3 grid(ResidentDecodeBlocks(queue, attention.kv.attention));
  return WithHeads(attention.kv.attention, [&]<int kHeadDim, KvFormat kFormat>() {
    return Launch<DecodeAttention<kHeadDim, kFormat>>(
        queue, {grid, kThreads, DecodeJob<kHeadDim, kFormat>::kSharedBytes}, attention);
  });
}

}  // namespace reprise::cuda
