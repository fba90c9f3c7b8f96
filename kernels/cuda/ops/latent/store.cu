// The norms and rotations before latent attention. A thread takes adjacent pairs of elements.
#include "kernels/cuda/device/l2.cuh"
#include "kernels/cuda/ops/latent/cache_row.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRotaryPairs = kRotaryDim / 2;
static_assert(kLatentDim == 2 * kThreads);

__device__ float2 LoadPair(const Bf16* array, int pair) {
  const Bf16Pair bits = reinterpret_cast<const Bf16Pair*>(array)[pair];
  return {LowOf(bits), HighOf(bits)};
}

__device__ void StorePair(Bf16Pair bits, Bf16* array, int pair) {
  reinterpret_cast<Bf16Pair*>(array)[pair] = bits;
}

// One row of a cache.
struct CacheRow {
  const LatentContext& context;
  RowGroups groups;
  Bf16* cache;
  int index;

  // For the `kStorers` threads, a warp or the block, that each have a pair of the group.
  template <int kStorers>
  __device__ void Store(float2 value, int group) const {
    const Bf16Pair bits = FinitePair(RoundToPair(value.x, value.y));
    const int pair = threadIdx.x % kStorers;
    if (context.shape.format == KvFormat::kBf16) {
      Bf16* row = cache + int64_t{index} * groups.RowElements(KvFormat::kBf16);
      return StorePair(bits, row + group * groups.first, pair);
    }
    const uint32_t top = kStorers == kWarpSize ? ReduceLanes<kWarpSize>(TopOf(bits), Greater{})
                                               : ReduceBlock(TopOf(bits), Greater{});
    const Fp8Exponent exponent = Fp8Exponent::For({static_cast<uint16_t>(top)});
    const Fp8Place place(groups, context.page_tokens, index);
    auto* bytes = reinterpret_cast<uint8_t*>(cache);
    reinterpret_cast<uint16_t*>(bytes + place.Codes(group))[pair] = NarrowPair(bits, exponent);
    if (pair == 0) bytes[place.Exponent(group)] = exponent.bits;
  }
};

// For a whole warp, which holds the rotary part. An element turns with its neighbour, or else with
// its like in the other half.
__device__ float2 Rotated(float2 value, const float* rotary_table, int position,
                          bool halves = false) {
  static_assert(kRotaryPairs == kWarpSize);
  const float* angles = rotary_table + int64_t{position} * kRotaryDim;
  const int lane = LaneIndex();
  if (!halves) return Turned(value, angles[lane], angles[kRotaryPairs + lane]);
  const auto turn = [&](float own, int i) {
    const float other = __shfl_xor_sync(kAllLanes, own, kWarpSize / 2);
    const int angle = (2 * lane + i) % kRotaryPairs;
    return lane < kWarpSize / 2
               ? Turned({own, other}, angles[angle], angles[kRotaryPairs + angle]).x
               : Turned({other, own}, angles[angle], angles[kRotaryPairs + angle]).y;
  };
  return {turn(value.x, 0), turn(value.y, 1)};
}

// Calls `store(value, pair)` for this thread's pairs of the normalised `x`.
template <typename Store>
__device__ void Normalize(const Bf16* x, int size, const RmsNorm& norm, const Store& store) {
  float squares = 0;
#pragma unroll 4
  for (int pair = threadIdx.x; pair < size / 2; pair += kThreads) {
    const float2 value = LoadPair(x, pair);
    squares = fmaf(value.y, value.y, fmaf(value.x, value.x, squares));
  }
  const float scale = InverseRms(ReduceBlock(squares, Plus{}), size, norm.epsilon);
#pragma unroll 4
  for (int pair = threadIdx.x; pair < size / 2; pair += kThreads) {
    const float2 value = LoadPair(x, pair);
    const float2 gain = LoadPair(norm.gain, pair);
    store(float2{value.x * scale * gain.x, value.y * scale * gain.y}, pair);
  }
}

__device__ void StoreIndexKey(const Bf16* x, const LatentTransform& transform, int position,
                              const CacheRow& cached) {
  const int pair = threadIdx.x;
  const bool exists = pair < kIndexDim / 2;
  float2 value = exists ? LoadPair(x, pair) : float2{};
  const float mean = ReduceBlock(value.x + value.y, Plus{}) / kIndexDim;
  if (exists) value = {value.x - mean, value.y - mean};
  const float scale = InverseRms(ReduceBlock(fmaf(value.y, value.y, value.x * value.x), Plus{}),
                                 kIndexDim, transform.index_epsilon);
  if (!exists) return;
  const float2 gain = LoadPair(transform.index_gain, pair);
  const float2 bias = LoadPair(transform.index_bias, pair);
  value = {fmaf(value.x * scale, gain.x, bias.x), fmaf(value.y * scale, gain.y, bias.y)};
  static_assert(kIndexDim == 2 * kRotaryDim);
  if (pair < kRotaryPairs) {
    value =
        Rotated(value, transform.rotary_table, position, cached.context.shape.index_turns_halves);
  }
  cached.Store<kWarpSize>(value, pair / kRotaryPairs);
}

// A step's weights have long since pushed these out of L2, and each is read at the end of a chain.
__device__ void PrefetchConstants(const LatentShape& shape, const LatentStore& store,
                                  int position) {
  const LatentTransform& transform = store.transform;
  const auto prefetch = [](const auto* data, int count) {
    PrefetchToL2(data, count * sizeof(*data), threadIdx.x, kThreads);
  };
  prefetch(transform.rotary_table + int64_t{position} * kRotaryDim, kRotaryDim);
  if (blockIdx.x > 0) return;  // The rest serve every row.
  prefetch(transform.query_norm.gain, shape.query_rank);
  prefetch(transform.latent_norm.gain, kLatentDim);
  if (store.index_cache == nullptr) return;
  prefetch(transform.index_gain, kIndexDim);
  prefetch(transform.index_bias, kIndexDim);
}

// Column y of the grid takes the query, the cached row or the index key.
__global__ void __launch_bounds__(kThreads)
    StoreLatent(const __grid_constant__ LatentContext context, const LatentStore store) {
  AllowNextKernel();
  const bool real = blockIdx.x < context.step->rows.size;
  const RowView row = real ? context.step->rows.data[blockIdx.x] : RowView{};
  if (real && blockIdx.y == 0) PrefetchConstants(context.shape, store, row.position);
  AwaitEarlierKernels();
  if (!real) return;
  const LatentTransform& transform = store.transform;
  const int query_rank = context.shape.query_rank;
  const int cache_row = row.page * context.page_tokens + row.position % context.page_tokens;
  const Bf16* x = store.x.data + int64_t{blockIdx.x} * store.x.columns;
  if (blockIdx.y == 0) {
    Normalize(x, query_rank, transform.query_norm, [&](float2 value, int pair) {
      StorePair(RoundToPair(value.x, value.y), store.query + int64_t{blockIdx.x} * query_rank,
                pair);
    });
  } else if (blockIdx.y == 1) {
    const CacheRow cached = {context, {kLatentDim, kRotaryDim}, store.latent_cache, cache_row};
    if (threadIdx.x < kRotaryPairs) {
      const float2 value = LoadPair(x + query_rank + kLatentDim, threadIdx.x);
      cached.Store<kWarpSize>(Rotated(value, transform.rotary_table, row.position), 1);
    }
    float2 latent = {};
    Normalize(x + query_rank, kLatentDim, transform.latent_norm,
              [&](float2 value, int) { latent = value; });
    cached.Store<kThreads>(latent, 0);
  } else {
    StoreIndexKey(x + query_rank + kLatentDim + kRotaryDim, transform, row.position,
                  {context, context.shape.index_row(), store.index_cache, cache_row});
  }
}

constexpr int kWarpHeads = 4;  // Loaded together, since one is too few bytes to keep memory busy.

// A warp takes consecutive heads, of attention or of the indexer.
__global__ void __launch_bounds__(kThreads)
    RotateQueries(const LatentContext context, Matrix<Bf16> queries, int heads,
                  const float* rotary_table) {
  AllowNextKernel();
  const LatentShape& shape = context.shape;
  const int first_head = (blockIdx.y * kThreads / kWarpSize + WarpIndex()) * kWarpHeads;
  const bool real = blockIdx.x < context.step->rows.size && first_head < heads;
  const int position = real ? context.step->rows.data[blockIdx.x].position : 0;
  AwaitEarlierKernels();
  if (!real) return;
  const auto part = [&](int head) {
    const int column = head < shape.heads
                           ? head * shape.query_dim() + shape.plain_dim
                           : shape.heads * shape.query_dim() + (head - shape.heads) * kIndexDim;
    return queries.data + int64_t{blockIdx.x} * queries.columns + column;
  };
  float2 values[kWarpHeads];
#pragma unroll
  for (int i = 0; i < kWarpHeads; ++i) {
    values[i] = LoadPair(part(min(first_head + i, heads - 1)), LaneIndex());
  }
#pragma unroll
  for (int i = 0; i < kWarpHeads; ++i) {
    values[i] = Rotated(values[i], rotary_table, position,
                        first_head + i >= shape.heads && shape.index_turns_halves);
  }
#pragma unroll
  for (int i = 0; i < kWarpHeads; ++i) {
    if (first_head + i >= heads) return;
    StorePair(RoundToPair(values[i].x, values[i].y), part(first_head + i), LaneIndex());
  }
}

}  // namespace

cudaError_t LaunchStoreLatent(const Queue& queue, const LatentContext& context,
                              const LatentStore& store) {
  const dim3 grid(store.x.rows, store.index_cache != nullptr ? 3 : 2);
  return Launch<StoreLatent>(queue, {grid, kThreads}, context, store);
}

cudaError_t LaunchRotateLatentQueries(const Queue& queue, const LatentContext& context,
                                      Matrix<Bf16> queries, const float* rotary_table) {
  const LatentShape& shape = context.shape;
  const int heads = shape.heads + (queries.columns - shape.heads * shape.query_dim()) / kIndexDim;
  const dim3 grid(queries.rows, CeilDiv(heads, kThreads / kWarpSize * kWarpHeads));
  return Launch<RotateQueries>(queue, {grid, kThreads}, context, queries, heads, rotary_table);
}

}  // namespace reprise::cuda
