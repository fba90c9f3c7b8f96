// Attention for many query rows on Hopper. One warp feeds pages to two warpgroups of 64 rows each.
//
// The tensor cores stay busy in two ways. A warpgroup scores tile i while it adds the values of
// tile i - 1, and takes the softmax of the first before it waits for the second. And the two
// warpgroups issue their products in turns, so that one's softmax falls under the other's products.
#include <algorithm>

#include "kernels/cuda/device/wgmma.cuh"
#include "kernels/cuda/ops/attention/job.cuh"

namespace reprise::cuda {
namespace {

constexpr int kReaders = 2 * kGroupWarps;
constexpr int kReaderThreads = kReaders * kWarpSize;
constexpr int kThreads = 3 * kGroupThreads;
constexpr int kStages = 2;
static_assert(kPrefillRows == 2 * kGroupRows);

// A tile of queries, keys or values is a row of panels, each 64 dimensions wide.
constexpr int kQueryPanelBytes = kPrefillRows * BoxTile::kRowBytes;
template <int kHeadDim>
constexpr int kKeyPanelBytes = KeyTile(kHeadDim) * BoxTile::kRowBytes;
// Registers hold the values of so many dimensions. A wider head takes several passes.
template <int kHeadDim>
constexpr int kPassDims = std::min(kHeadDim, 256);
// Where there is room, they hold the queries too, which spares reading those for each tile.
template <int kHeadDim>
constexpr bool kHoldsQueries = kHeadDim <= 128;
template <int kHeadDim>
constexpr int kValueBytes = CeilDiv(kPassDims<kHeadDim>, kBoxColumns) * kKeyPanelBytes<kHeadDim>;
template <int kHeadDim>
constexpr int kRingBytes = HeadTiles<kHeadDim>::kQueryBytes +
                           kStages * (HeadTiles<kHeadDim>::kKeyBytes + kValueBytes<kHeadDim>);
// The merged spans' values do not fit in registers beside the rest, so they follow the rings.
template <int kHeadDim>
constexpr int kSharedBytes =
    kRingBytes<kHeadDim> + kTileAlignment +
    (MergesInDeviceMemory(kHeadDim) ? 0 : kPrefillRows * kHeadDim * sizeof(float));

struct PrefillMaps {
  CUtensorMap queries;  // [rows][heads][head_dim]
  CUtensorMap token;    // The same, in boxes of one row.
  CUtensorMap cache;    // [AttentionJob::CacheRow][head_dim]
};

struct Rings {
  RingCursor queries;
  RingCursor keys;
  RingCursor values;
};

// Calls `run(job, first_dim)` for each pass of each of this block's jobs.
template <int kHeadDim, typename Run>
__device__ void ForEachPass(const Attention& attention, const Run& run) {
  ForEachPrefillJob<kHeadDim>(attention, [&](const auto& job) {
#pragma unroll 1
    for (int dim = 0; dim < kHeadDim; dim += kPassDims<kHeadDim>) run(job, dim);
  });
}

// For a whole warp.
template <int kHeadDim>
__device__ void LoadQueries(const AttentionJob<kHeadDim>& job, const Attention& attention,
                            const PrefillMaps& maps, RingCursor& ring) {
  using Tiles = HeadTiles<kHeadDim>;
  constexpr int kPanels = Tiles::kWidth / kBoxColumns;
  const int lane = LaneIndex();
  const int group = attention.kv.attention.group();
  const int tokens = job.shared() ? job.task.tokens : kPrefillRows / group;
  if (lane == 0) ring.Claim(tokens * group * Tiles::Tile::kRowBytes);
  __syncwarp();
  const int boxes = job.shared() ? tokens : 1;
  for (int box = lane / kPanels; box < boxes; box += kWarpSize / kPanels) {
    LoadBox(job.shared() ? maps.token : maps.queries,
            {lane % kPanels * kBoxColumns, job.kv_head * group, job.StepRow(box)}, ring,
            lane % kPanels * kQueryPanelBytes + box * group * BoxTile::kRowBytes);
  }
  ring.Advance();
}

// For a whole warp: each lane copies one panel of one page.
template <int kHeadDim>
__device__ void LoadJob(const AttentionJob<kHeadDim>& job, int first_dim,
                        const Attention& attention, const PrefillMaps& maps, Rings& rings) {
  using Tiles = HeadTiles<kHeadDim>;
  const int lane = LaneIndex();
  const auto load = [&](KvPart part, int tile, RingCursor& ring) {
    const bool keys = part == KvPart::kKey;
    const int bytes = keys ? Tiles::kKeyBytes : kValueBytes<kHeadDim>;
    const int panels = bytes / kKeyPanelBytes<kHeadDim>;
    const int first_row = lane / panels * attention.kv.page_tokens;
    const int cache_row = job.CacheRow(part, job.FirstKey(tile) + first_row);
    if (lane == 0) ring.Claim(bytes);
    __syncwarp();
    if (first_row < Tiles::kKeys) {
      const BoxCorner corner = {(keys ? 0 : first_dim) + lane % panels * kBoxColumns, cache_row};
      const int offset = lane % panels * kKeyPanelBytes<kHeadDim> + first_row * BoxTile::kRowBytes;
      if (!attention.paired) {
        LoadBox(maps.cache, corner, ring, offset);
      } else if (lane % 2 == PlaceInCluster()) {
        LoadBoxIntoCluster(maps.cache, corner, ring, offset, CachePolicy(/*read_once=*/false));
      }
    }
    ring.Advance();
  };

  load(KvPart::kKey, 0, rings.keys);
  LoadQueries(job, attention, maps, rings.queries);
  for (int tile = 1; tile < job.tiles(); ++tile) {
    load(KvPart::kKey, tile, rings.keys);
    load(KvPart::kValue, tile - 1, rings.values);
  }
  load(KvPart::kValue, job.tiles() - 1, rings.values);
}

// Named barrier 1 + g is warpgroup g's turn to issue products.
constexpr int kTurnBarriers = 2;
__device__ void AwaitTurn(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(kReaderThreads) : "memory");
}
__device__ void PassTurn(int warpgroup) {
  asm volatile("bar.arrive %0, %1;" ::"r"(2 - warpgroup), "n"(kReaderThreads) : "memory");
}

// One warpgroup's part of a job.
template <int kHeadDim>
class PrefillJob {
 public:
  __device__ PrefillJob(const AttentionJob<kHeadDim>& job, Rings& rings, float4* merged, int warp,
                        float log2_scale)
      : job_(job), rings_(rings), merged_(merged), warp_(warp), log2_scale_(log2_scale) {}

  __device__ void Run(int first_dim) {
    const int warpgroup = warp_ / kGroupWarps;
    const int end = job_.task.key_end;
    float rescale[2];
    rings_.queries.AwaitFilled();
    if constexpr (kHoldsQueries<kHeadDim>) HoldQueries();
    rings_.keys.AwaitFilled();
    AwaitTurn(warpgroup);
    StartScores();
    PassTurn(warpgroup);
    AwaitScores<0>(/*last=*/kHoldsQueries<kHeadDim> || job_.task.key_begin + kKeyTile >= end);
    Weigh(job_.task.key_begin, rescale);
    RoundWeights();

#pragma unroll 1
    for (int key = job_.task.key_begin + kKeyTile; key < end; key += kKeyTile) {
      AwaitTurn(warpgroup);
      StartScores();
      StartValues();
      PassTurn(warpgroup);
      AwaitScores<1>(/*last=*/!kHoldsQueries<kHeadDim> && key + kKeyTile >= end);
      const Softmax ended[2] = {span_[0], span_[1]};
      if (StartsSpan(key)) span_[0] = span_[1] = {};
      Weigh(key, rescale);
      AwaitValues();
      if (StartsSpan(key)) {
        EndSpan(ended, /*last=*/false);
      } else {
        Rescale(values_, rescale);
      }
      RoundWeights();
    }
    ClearValuesPastTheEnd();
    StartValues();
    AwaitValues();
    if (job_.LeavesSpanOpen()) {
      total_[0] = span_[0], total_[1] = span_[1];
    } else {
      EndSpan(span_, /*last=*/true);
    }
    job_.Store(warp_ * 16, first_dim, total_, values_);
  }

 private:
  using Tiles = HeadTiles<kHeadDim>;
  static constexpr int kKeyTile = Tiles::kKeys;
  static constexpr int kValues = kPassDims<kHeadDim> / 2;

  __device__ void HoldQueries() {
#pragma unroll
    for (int dim = 0; dim < kHeadDim; dim += 16) {
      const BoxTile panel = {rings_.queries.memory() + dim / kBoxColumns * kQueryPanelBytes};
      Pin(queries_[dim / 16] = LoadLeft(panel, 16 * warp_, dim % kBoxColumns / 16));
    }
  }

  template <Earlier kEarlier>
  __device__ void MultiplyStep(int dim, uint64_t queries, uint64_t keys) {
    const uint64_t right = AtColumn(keys, dim, kKeyPanelBytes<kHeadDim>);
    if constexpr (kHoldsQueries<kHeadDim>) {
      GroupMultiplyAdd<Terms::kAlongRows, kEarlier>(queries_[dim / 16], right, scores_);
    } else {
      GroupMultiplyAdd<kEarlier>(AtColumn(queries, dim, kQueryPanelBytes), right, scores_);
    }
  }

  __device__ void StartScores() {
    const SharedAddress queries =
        rings_.queries.memory() + warp_ / kGroupWarps * kGroupRows * BoxTile::kRowBytes;
    const uint64_t left = Operand(queries);
    const uint64_t right = Operand(rings_.keys.memory());
    BeginProducts();
    MultiplyStep<Earlier::kDiscard>(0, left, right);
#pragma unroll
    for (int dim = 16; dim < kHeadDim; dim += 16) MultiplyStep<Earlier::kKeep>(dim, left, right);
    EndProducts();
  }

  template <int kPending>
  __device__ void AwaitScores(bool last) {
    AwaitProducts<kPending>();
    Pin(scores_);
    rings_.keys.Release<kAnyCluster>();
    rings_.keys.Advance();
    if (last) {
      rings_.queries.Release();
      rings_.queries.Advance();
    }
  }

  __device__ void Weigh(int key, float (&rescale)[2]) {
    if (job_.HidesKeys(key)) {
      const int row = warp_ * 16 + LaneIndex() / 4;
      job_.Hide(scores_, 0, row, key);
      job_.Hide(scores_, 1, row + 8, key);
    }
    rescale[0] = WeighTile(scores_, 0, log2_scale_, span_[0]);
    rescale[1] = WeighTile(scores_, 1, log2_scale_, span_[1]);
    // The wait for the next keys is a loop, which also keeps the assembler from moving the wait
    // for the values above the exponentials that it should overlap.
    Pin(scores_);
    Pin(span_[0].sum), Pin(span_[1].sum);
    if (key + kKeyTile < job_.task.key_end) rings_.keys.AwaitFilled();
  }

  __device__ void RoundWeights() {
#pragma unroll
    for (int step = 0; step < Tiles::kKeySteps; ++step) {
      weights_[step] = RoundToFragments(scores_ + 8 * step);
      Pin(weights_[step]);
    }
    Pin(values_);
  }

  // The last tile comes in whole pages, whose unwritten slots may hold NaN, which a weight of 0
  // would not hide. Each warpgroup clears them all, so that neither waits for the other.
  __device__ void ClearValuesPastTheEnd() const {
    const int keys = job_.task.key_end % kKeyTile;
    if (keys == 0) return;
    rings_.values.AwaitFilled();
    constexpr int kPanelVectors = kKeyPanelBytes<kHeadDim> / sizeof(uint4);
    auto* const tile = PointerTo<uint4>(rings_.values.memory());
#pragma unroll 1
    for (int i = keys * BoxTile::kVectors + threadIdx.x % kGroupThreads; i < kPanelVectors;
         i += kGroupThreads) {
#pragma unroll
      for (int panel = 0; panel < kValueBytes<kHeadDim> / kKeyPanelBytes<kHeadDim>; ++panel) {
        tile[panel * kPanelVectors + i] = {};
      }
    }
    PublishToCopyEngine();
    SynchronizeWarpgroup(kTurnBarriers + warp_ / kGroupWarps);
  }

  __device__ void StartValues() {
    rings_.values.AwaitFilled();
    const uint64_t right = Operand(rings_.values.memory(), kKeyPanelBytes<kHeadDim>);
    BeginProducts();
#pragma unroll
    for (int step = 0; step < Tiles::kKeySteps; ++step) {
      GroupMultiplyAdd<Terms::kDownColumns>(
          weights_[step], Advanced(right, step * 16 * BoxTile::kRowBytes), values_);
    }
    EndProducts();
  }

  __device__ void AwaitValues() {
    AwaitProducts<0>();
    Pin(values_);
    rings_.values.Release<kAnyCluster>();
    rings_.values.Advance();
  }

  // Merges `values_` into the spans before. After the last span it holds the result, else zeros.
  __device__ void EndSpan(const Softmax (&span)[2], bool last) {
    const SpanBlend blend[2] = {MergeSpan(total_[0], WholeSpan(span[0])),
                                MergeSpan(total_[1], WholeSpan(span[1]))};
#pragma unroll
    for (int i = 0; i < kValues; i += 4) {
      float4& stored = merged_[i / 4 * kReaderThreads];
      float4 four = has_merged_ ? stored : float4{};
      four = {blend[0](four.x, values_[i]), blend[0](four.y, values_[i + 1]),
              blend[1](four.z, values_[i + 2]), blend[1](four.w, values_[i + 3])};
      if (!last) {
        stored = four;
        four = {};
      }
      values_[i] = four.x, values_[i + 1] = four.y, values_[i + 2] = four.z;
      values_[i + 3] = four.w;
    }
    has_merged_ = true;
  }

  const AttentionJob<kHeadDim>& job_;
  Rings& rings_;
  float4* const merged_;
  const int warp_;
  const float log2_scale_;
  bool has_merged_ = false;
  Softmax span_[2];
  Softmax total_[2];
  Fragments queries_[kHeadDim / 16];
  float scores_[Tiles::kScores];
  Fragments weights_[Tiles::kKeySteps];
  float values_[kValues] = {};
};

template <int kHeadDim>
__global__ void __launch_bounds__(kThreads, 1)
    Sm90PrefillAttention(const __grid_constant__ Attention attention,
                         const __grid_constant__ PrefillMaps maps) {
  constexpr int kQueryBytes = HeadTiles<kHeadDim>::kQueryBytes;
  constexpr int kKeyBytes = HeadTiles<kHeadDim>::kKeyBytes;
  __shared__ RingBarriers<kStages> barriers[3];
  // A block with no job makes room at once, but for a cluster that awaits the earlier kernels.
  const int jobs = attention.PrefillTasks().size * attention.kv.attention.kv_heads;
  if (blockIdx.x >= ClusterBlocks() && blockIdx.x >= __shfl_sync(kAllLanes, jobs, 0)) return;
  if (threadIdx.x < 3)
    barriers[threadIdx.x].Initialize(kReaders * (threadIdx.x == 0 ? 1 : ClusterBlocks()));
  SynchronizeBlockOrCluster();
  const SharedAddress memory = AlignedDynamicShared();
  Rings rings = {
      {barriers[0], 1, memory, kQueryBytes},
      {barriers[1], kStages, memory + kQueryBytes, kKeyBytes},
      {barriers[2], kStages, memory + kQueryBytes + kStages * kKeyBytes, kValueBytes<kHeadDim>}};
  const int warp = WarpIndex();
  AwaitEarlierKernels();
  if (attention.side_by_side) AllowNextKernel();

  if (warp >= kReaders) {
    ShrinkRegisters<kHoldsQueries<kHeadDim> ? 40 : 56>();
    if (warp > kReaders) return;
    ForEachPass<kHeadDim>(attention, [&](const auto& job, int first_dim) {
      LoadJob(job, first_dim, attention, maps, rings);
    });
    AllowNextKernel();
    if (attention.paired) rings.keys.AwaitAllReleased(), rings.values.AwaitAllReleased();
  } else {
    GrowRegisters<kHoldsQueries<kHeadDim> ? 232 : 224>();
    auto* merged =
        MergesInDeviceMemory(kHeadDim)
            ? reinterpret_cast<float4*>(attention.merged + blockIdx.x * kPrefillRows * kHeadDim)
            : PointerTo<float4>(memory + kRingBytes<kHeadDim>);
    if (warp >= kGroupWarps) PassTurn(1);
    ForEachPass<kHeadDim>(attention, [&](const auto& job, int first_dim) {
      PrefillJob<kHeadDim>(job, rings, merged + threadIdx.x, warp, attention.log2_scale)
          .Run(first_dim);
    });
    if (warp < kGroupWarps) AwaitTurn(0);  // Takes the turn that nobody needs.
  }
}

template <int kHeadDim>
cudaError_t LaunchForHeadDim(const Queue& queue, const Attention& attention) {
  const KvLayout& kv = attention.kv;
  const int group = kv.attention.group();
  const auto queries = [&](int box_tokens) -> BoxedTensor {
    return {attention.qkv,  kHeadDim,   kv.attention.heads,        group,
            attention.rows, box_tokens, kv.attention.qkv_columns()};
  };
  PrefillMaps maps;
  for (const cudaError_t error :
       {MakeTensorMap(queries(kPrefillRows / group), maps.queries),
        MakeTensorMap(queries(1), maps.token),
        MakeTensorMap({attention.cache, kHeadDim, kv.layer_elements() / kHeadDim,
                       std::min(kv.page_tokens, KeyTile(kHeadDim))},
                      maps.cache)}) {
    if (error != cudaSuccess) return error;
  }
  const int cluster = attention.paired ? 2 : 1;
  const dim3 grid(queue.multiprocessors / cluster * cluster);
  return Launch<Sm90PrefillAttention<kHeadDim>>(
      queue, {grid, kThreads, kSharedBytes<kHeadDim>, cluster}, attention, maps);
}

}  // namespace

cudaError_t LaunchSm90PrefillAttention(const Queue& queue, const Attention& attention) {
  return WithHeadDim(attention.kv.attention.head_dim,
                     [&]<int kHeadDim>() { return LaunchForHeadDim<kHeadDim>(queue, attention); });
}

}  // namespace reprise::cuda
