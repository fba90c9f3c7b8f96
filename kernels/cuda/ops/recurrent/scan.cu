// Takes one value head's state through a sequence's blocks. A warp holds 16 of its value columns,
// transposed, as the sums of products, and rounds them in registers to make a left operand. The
// results are transposed too: value columns by rows.
#include <climits>

#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/ops/recurrent/delta.h"
#include "kernels/host/delta_rows.h"

namespace reprise::cuda {
namespace {

constexpr int kHeadVectors = kDeltaDim / kVectorElements;
constexpr int kThreads = kStateBlock * kHeadVectors;
constexpr int kSteps = kDeltaDim / 16;
constexpr int kStages = 3;
constexpr int kStripBytes = 16 * kDeltaDim * sizeof(float);
static_assert(kThreads == kSteps * kWarpSize && StateMemory::kPieceAlignment % kStripBytes == 0);

using Tile = SwizzledTile<kDeltaDim>;

// The rows of heads are Tiles.
struct Stage {
  KeyBlock key;
  ValueBlock value;
  Bf16Vector gates[kThreads];  // Each thread fetches and reads its own.
};

struct Shared {
  Stage stages[kStages];
  alignas(16) Bf16 results[2][kStateBlock][kDeltaDim];
};

// A warp's part of the state. In memory it is [2 * kSteps][lanes] of four floats.
struct Strip {
  float sums[kSteps][8];

  __device__ void Load(const float4* source) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const float4 four = __ldcs(source + i * kWarpSize + LaneIndex());
      float* const own = &sums[i / 2][i % 2 * 4];
      own[0] = four.x, own[1] = four.y, own[2] = four.z, own[3] = four.w;
    }
  }

  __device__ void Store(float4* target) const {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const float* const own = &sums[i / 2][i % 2 * 4];
      __stcs(target + i * kWarpSize + LaneIndex(), make_float4(own[0], own[1], own[2], own[3]));
    }
  }
};

__device__ void PrefetchStrip([[maybe_unused]] const float4* strip) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(strip), "n"(kStripBytes));
#endif
}

// A factor for each of a block's rows, as the elements of a warp's 16 x 16 sums need them.
struct RowFactors {
  float2 of_half[2];

  __device__ explicit RowFactors(const float* factors) {
    const auto* pairs = reinterpret_cast<const float2*>(factors) + LaneIndex() % 4;
    of_half[0] = pairs[0];
    of_half[1] = pairs[4];
  }
  __device__ float operator[](int i) const {
    return i % 2 == 0 ? of_half[i / 4].x : of_half[i / 4].y;
  }
};

// The row and the vector of a 16 x 16 matrix whose address a lane gives, as in LoadRightRows.
__device__ int OwnRow() { return LaneIndex() / 16 * 8 + LaneIndex() % 8; }
__device__ int OwnVector() { return LaneIndex() / 8 % 2; }

__device__ Fragments LoadSquare(const Bf16 (&square)[kStateBlock][kStateBlock]) {
  return LoadMatrices(AddressOf(&square[OwnRow()][OwnVector() * kVectorElements]));
}

__device__ void Fetch(const KeyBlock& key, const ValueBlock& value, Stage& stage) {
  const int row = threadIdx.x / kHeadVectors;
  const int vector = threadIdx.x % kHeadVectors;
  const auto copy = [&](const auto& from, auto& to) {
    CopyVectorAsync(&from[row][vector * kVectorElements], true,
                    Tile{AddressOf(to)}.At(row, vector));
  };
  copy(key.queries, stage.key.queries);
  copy(key.keys, stage.key.keys);
  copy(value.values, stage.value.values);
  if (const unsigned offset = threadIdx.x * sizeof(Bf16Vector); offset < sizeof value.factors) {
    CopyVectorAsync(reinterpret_cast<const std::byte*>(&value.factors) + offset, true,
                    AddressOf(&stage.value.factors) + offset);
  }
}

// Writes the block's o to `results`. If `folds`, the state becomes that at the block's end.
__device__ void RunBlock(const Stage& stage, int warp, bool folds, Strip& state, Tile results) {
  const Tile queries{AddressOf(stage.key.queries)};
  const Tile keys{AddressOf(stage.key.keys)};
  const ValueBlock::Factors& factors = stage.value.factors;
  float recalled[8] = {};
  float out[8] = {};
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Fragments held = RoundToFragments(state.sums[step]);
    MultiplyAdd(held, LoadRightRows(keys, 0, step), recalled);
    MultiplyAdd(held, LoadRightRows(queries, 0, step), out);
  }

  const RowFactors from_start(factors.from_start);
  const Fragments values = LoadMatricesTransposed(
      Tile{AddressOf(stage.value.values)}.At(OwnRow(), 2 * warp + OwnVector()));
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const Bf16Pair pair = values.matrix[i / 2];
    recalled[i] = fmaf(-from_start[i], recalled[i], i % 2 == 0 ? LowOf(pair) : HighOf(pair));
    out[i] *= from_start[i];
  }
  float updates[8] = {};
  MultiplyAdd(RoundToFragments(recalled), LoadSquare(factors.updates), updates);
  MultiplyAdd(RoundToFragments(updates), LoadSquare(factors.scores), out);

  if (folds) {
    const RowFactors to_end(factors.to_end);
#pragma unroll
    for (int i = 0; i < 8; ++i) updates[i] *= to_end[i];
    const Fragments decayed = RoundToFragments(updates);
    const float decay = factors.from_start[kStateBlock - 1];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (float& sum : state.sums[step]) sum *= decay;
      MultiplyAdd(decayed, LoadRightColumns(keys, 0, 16 * step), state.sums[step]);
    }
  }

  const Fragments rounded = RoundToFragments(out);
  const int lane = LaneIndex();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    PointerTo<Bf16Pair>(results.At(i / 2 * 8 + lane / 4, 2 * warp + i % 2))[lane % 4] =
        Transposed(rounded.matrix[i]);
  }
}

// For all threads, each with a vector of a row.
__device__ Bf16Vector NormalizeAndGate(Tile results, const Bf16Vector& gain, float epsilon,
                                       const Bf16Vector& gates) {
  const Bf16Vector result = LoadVector(
      PointerTo<Bf16>(results.At(threadIdx.x / kHeadVectors, threadIdx.x % kHeadVectors)));
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kVectorElements; ++i) squares = fmaf(result[i], result[i], squares);
  const float scale = InverseRms(ReduceLanes<kHeadVectors>(squares, Plus{}), kDeltaDim, epsilon);
  return RoundToVector(
      [&](int i) { return result[i] * scale * gain[i] * (gates[i] * HardwareSigmoid(gates[i])); });
}

// Writes the rows that go with the saved states, and then the recent rows, from which those may
// come. A key head's value heads divide the columns among them.
__device__ void RecordRows(const DeltaRows& rows, const StateAt* saves, int member) {
  const DeltaShape& shape = rows.layer.shape;
  const int vectors = shape.recorded_columns() / kVectorElements;
  const int first_vector = member * vectors / shape.group;
  const int own = (member + 1) * vectors / shape.group - first_vector;
  const auto copy = [&](int begin, int end, const auto& target) {
    for (int i = threadIdx.x; i < (end - begin) * own; i += kThreads) {
      const int position = begin + i / own;
      const int column = (first_vector + i % own) * kVectorElements;
      StoreVector(LoadVector(rows.Find(position, column)), target(position, column));
    }
  };
  for (int i = 0; i < rows.sequence.run.saves; ++i) {
    const StateAt save = saves[i];
    copy(save.position - kEarlierRows, save.position,
         [&](int position, int column) { return rows.Earlier(save, position, column); });
    __syncthreads();
  }
  copy(rows.FirstToRecord(), rows.sequence.end,
       [&](int position, int column) { return rows.Recent(position, column); });
}

__global__ void __launch_bounds__(kThreads, 2)
    ScanDeltaBlocks(const DeltaStep delta, int lookahead) {
  extern __shared__ __align__(128) std::byte memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  AllowNextKernel();
  const StepView& step = *delta.step;
  if (blockIdx.y >= step.recurrent.size) {
    if (blockIdx.y == 0) AwaitEarlierKernels();
    return;
  }
  const DeltaLayer& layer = delta.layer;
  const RecurrentView view = step.recurrent.data[blockIdx.y];
  const RecurrentSequence& sequence = view.sequence;
  const int member = blockIdx.x % layer.shape.group;
  const DeltaRows rows{layer, sequence, step.state_pages.data,
                       static_cast<int>(blockIdx.x) / layer.shape.group};
  const int warp = WarpIndex();
  const auto strip_in = [&](StateAt state) {
    return layer.cache.memory.At<float4>(
        rows.pages + state.first_page, rows.head,
        layer.cache.matrices + (member * kSteps + warp) * kStripBytes);
  };
  const int start = sequence.run.start.position;
  Strip state = {};
  if (start > 0) state.Load(strip_in(sequence.run.start));
  // In decoding, a block lives too briefly to keep memory busy, so it starts the load of a later
  // one.
  if (const int later = blockIdx.y + lookahead; later < step.recurrent.size && LaneIndex() == 0) {
    const StateAt state_of_later = step.recurrent.data[later].sequence.run.start;
    if (state_of_later.position > 0) PrefetchStrip(strip_in(state_of_later));
  }
  const int column = threadIdx.x % kHeadVectors * kVectorElements;
  const Bf16Vector gain = LoadVector(layer.weights.norm.gain + column);
  AwaitEarlierKernels();

  const int blocks = CeilDiv(sequence.end - start, kStateBlock);
  const int own_start = start + static_cast<int>(threadIdx.x) / kHeadVectors;
  const auto is_new = [&](int position) {
    return position >= sequence.first_position && position < sequence.end;
  };
  const auto fetch = [&](int block) {
    if (block < blocks) {
      const int64_t index = int64_t{view.first_block + block} * layer.shape.key_heads + rows.head;
      Stage& stage = shared.stages[block % kStages];
      Fetch(delta.scratch.key_blocks[index],
            delta.scratch.value_blocks[index * layer.shape.group + member], stage);
      const int own = own_start + block * kStateBlock;
      const Bf16* const gates = rows.Gates(is_new(own) ? own : sequence.first_position);
      CopyVectorAsync(gates + member * kDeltaDim + column, is_new(own),
                      AddressOf(&stage.gates[threadIdx.x]));
    }
    EndCopyGroup();
  };
  for (int block = 0; block < kStages - 1; ++block) fetch(block);
  const StateAt* save = step.state_saves.data + sequence.run.first_save;
  const StateAt* const saves_end = save + sequence.run.saves;
  RecordRows(rows, save, member);

  int next_save = save < saves_end ? save->position : INT_MAX;
  for (int block = 0;; ++block) {
    const int position = start + block * kStateBlock;
    while (next_save == position) {
      state.Store(strip_in(*save));
      next_save = ++save < saves_end ? save->position : INT_MAX;
    }
    AwaitCopyGroups<kStages - 2>();
    __syncthreads();

    // A block's results are finished in the next turn, when every warp has written its part.
    if (const int last = block - 1; last >= 0) {
      const Bf16Vector result =
          NormalizeAndGate({AddressOf(shared.results[last % 2])}, gain, layer.weights.norm.epsilon,
                           shared.stages[last % kStages].gates[threadIdx.x]);
      if (const int own = own_start + last * kStateBlock; is_new(own)) {
        StoreVector(result, delta.out.data + rows.RowOf(own) * delta.out.columns +
                                blockIdx.x * kDeltaDim + column);
      }
    }
    if (block == blocks) return;
    fetch(block + kStages - 1);
    RunBlock(shared.stages[block % kStages], warp, position + kStateBlock <= sequence.end, state,
             {AddressOf(shared.results[block % 2])});
  }
}

}  // namespace

cudaError_t LaunchScanDeltaBlocks(const Queue& queue, const DeltaStep& delta) {
  const DeltaShape& shape = delta.layer.shape;
  const dim3 grid(shape.key_heads * shape.group, delta.most_sequences);
  // About as many sequences as run at once.
  const int lookahead = CeilDiv(2 * queue.multiprocessors, grid.x);
  return Launch<ScanDeltaBlocks>(queue, {grid, kThreads, sizeof(Shared)}, delta, lookahead);
}

}  // namespace reprise::cuda
