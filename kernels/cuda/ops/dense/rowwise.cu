#include <algorithm>

#include "kernels/cuda/device/l2.cuh"
#include "kernels/cuda/device/math.cuh"
#include "kernels/cuda/ops/dense/fp8_rounding.cuh"
#include "kernels/cuda/ops/dense/rowwise.h"
#include "kernels/numerics/soft_cap.h"

namespace reprise::cuda {
namespace {

constexpr int kCopyThreads = 256;

// Copies a row with the whole block. A null source gives zeros.
__device__ void CopyRow(const Bf16* source, int columns, Bf16* target) {
  for (int i = threadIdx.x * kVectorElements; i < columns; i += blockDim.x * kVectorElements) {
    StoreVector(source != nullptr ? LoadVector(source + i) : Bf16Vector{}, target + i);
  }
}

__global__ void Embed(const Embedding embedding) {
  AllowNextKernel();
  AwaitEarlierKernels();
  const int columns = embedding.out.columns;
  const Bf16* source = nullptr;
  if (blockIdx.x < embedding.step->rows.size) {
    const RowView row = embedding.step->rows.data[blockIdx.x];
    TokenId* const logged = embedding.token_log + row.page * embedding.page_tokens +
                            row.position % embedding.page_tokens;
    TokenId token = row.token;
    if (token == kLoggedToken) {
      token = *logged;
    } else {
      // PreviousPick is its own inverse.
      if (token < 0) token = embedding.previous_picks[PreviousPick(token)].token;
      if (threadIdx.x == 0) *logged = token < embedding.vocabulary ? token : 0;
    }
    if (const int index = token - embedding.first_token;
        index >= 0 && index < embedding.table.rows) {
      source = embedding.table.data + int64_t{index} * columns;
    }
  }
  CopyRow(source, columns, embedding.out.data + int64_t{blockIdx.x} * columns);
}

__global__ void GatherOutputs(const StepView* step, Matrix<Bf16> x, Matrix<Bf16> out) {
  AllowNextKernel();
  const Bf16* source = blockIdx.x < step->outputs.size
                           ? x.data + int64_t{step->outputs.data[blockIdx.x].row} * x.columns
                           : nullptr;
  AwaitEarlierKernels();
  CopyRow(source, x.columns, out.data + int64_t{blockIdx.x} * x.columns);
}

// The row that holds a position's state, among those of KeepStates.
__device__ int64_t StateOf(const StepView* step, StatePages pages, const RowView& row,
                           int position) {
  const int page = step->pages.data[row.first_page + position / pages.page_tokens];
  return int64_t{position % kStatesPerPage} * pages.count + page;
}

__global__ void RecallStates(const StepView* step, StatePages pages, Matrix<Bf16> x,
                             const Bf16* states, Matrix<Bf16> out) {
  AllowNextKernel();
  AwaitEarlierKernels();
  const DeviceSpan<RowView> rows = step->rows;
  const int index = blockIdx.x;
  const Bf16* source = nullptr;
  if (index < rows.size && rows.data[index].position > 0) {
    const RowView row = rows.data[index];
    const bool follows = index > 0 && rows.data[index - 1].first_page == row.first_page &&
                         rows.data[index - 1].position == row.position - 1;
    source = follows ? x.data + int64_t{index - 1} * x.columns
                     : states + StateOf(step, pages, row, row.position - 1) * x.columns;
  }
  CopyRow(source, x.columns, out.data + int64_t{index} * x.columns);
}

__global__ void KeepStates(const StepView* step, StatePages pages, Matrix<Bf16> x, Bf16* states) {
  AllowNextKernel();
  AwaitEarlierKernels();
  const DeviceSpan<RowView> rows = step->rows;
  const int index = blockIdx.x;
  if (index >= rows.size) return;
  const RowView row = rows.data[index];
  // Blocks run in any order, so a row yields to the later one that has the same place.
  const int later = index + kStatesPerPage;
  if (later < rows.size && rows.data[later].page == row.page &&
      rows.data[later].position == row.position + kStatesPerPage) {
    return;
  }
  CopyRow(x.data + int64_t{index} * x.columns, x.columns,
          states + StateOf(step, pages, row, row.position) * x.columns);
}

// The grid is [vectors of a row][rows][parts].
__global__ void JoinColumns(Matrix<float> first, Matrix<float> out) {
  AllowNextKernel();
  AwaitEarlierKernels();
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * 4;
  if (column >= first.columns) return;
  const int64_t row = blockIdx.y;
  const int64_t part = blockIdx.z;
  *reinterpret_cast<float4*>(out.data + row * out.columns + part * first.columns + column) =
      *reinterpret_cast<const float4*>(first.data + (part * first.rows + row) * first.columns +
                                       column);
}

__global__ void CapLogits(float* logits, int64_t count, float cap) {
  AllowNextKernel();
  AwaitEarlierKernels();
  const int64_t index = int64_t{blockIdx.x} * kCopyThreads + threadIdx.x;
  if (index < count) logits[index] = SoftCapped(logits[index], cap);
}

// The grid is [columns of `out`][rows].
__global__ void SpreadLogits(Matrix<float> logits, const int32_t* sources, Matrix<float> out) {
  AllowNextKernel();
  const int column = blockIdx.x * kCopyThreads + threadIdx.x;
  const int source = column < out.columns ? sources[column] : -1;
  AwaitEarlierKernels();
  if (column >= out.columns) return;
  const int64_t row = blockIdx.y;
  out.data[row * out.columns + column] =
      source < 0 ? kAbsentLogit : logits.data[row * logits.columns + source];
}

constexpr int kPartsAtOnce = 4;  // Loaded together, to pay memory's latency once.

// The sum of the parts, for the vector at `column` of the row that starts at `row_start`.
template <int kMostParts = kMaxSlices>
__device__ Bf16Vector SumOfParts(const Parts& parts, int64_t row_start, int column) {
  const int64_t index = row_start + column;
  const Bf16Vector bias = parts.bias != nullptr ? LoadVector(parts.bias + column) : Bf16Vector{};
  const int64_t part_elements = int64_t{parts.first.rows} * parts.first.columns;
  const int count = kMostParts == 1 ? 1 : parts.count;
  float sum[kVectorElements];
  for (int first = 0; first == 0 || (kMostParts > kPartsAtOnce && first < count);
       first += kPartsAtOnce) {
    Bf16Vector loaded[kPartsAtOnce];
#pragma unroll
    for (int p = 0; p < kPartsAtOnce; ++p) {
      if (first + p == 0 || first + p < count) {
        loaded[p] = LoadVector(parts.first.data + (first + p) * part_elements + index);
      }
    }
#pragma unroll
    for (int p = 0; p < kPartsAtOnce; ++p) {
      if (first + p > 0 && first + p >= count) continue;
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i) {
        sum[i] = first + p == 0 ? loaded[p][i] : sum[i] + loaded[p][i];
      }
    }
  }
  const Bf16Vector rounded = RoundToVector([&](int i) { return sum[i]; });
  if (parts.bias == nullptr) return rounded;
  return RoundToVector([&](int i) { return rounded[i] + bias[i]; });
}

// The next kernels give a thread one vector of a row, in a VectorGrid. This is its column.
__device__ int AwaitColumn() {
  AllowNextKernel();
  AwaitEarlierKernels();
  return (blockIdx.y * kCopyThreads + threadIdx.x) * kVectorElements;
}

LaunchShape VectorGrid(int rows, int columns) {
  return {dim3(rows, CeilDiv(columns, kCopyThreads * kVectorElements)), kCopyThreads};
}

__global__ void Scale(Matrix<Bf16> x, float factor) {
  const int column = AwaitColumn();
  if (column >= x.columns) return;
  Bf16* at = x.data + int64_t{blockIdx.x} * x.columns + column;
  const Bf16Vector vector = LoadVector(at);
  StoreVector(RoundToVector([&](int i) { return vector[i] * factor; }), at);
}

__global__ void ScaleBySigmoid(Matrix<Bf16> gates, Gating gating, const Parts x) {
  const int column = AwaitColumn();
  if (column >= x.first.columns) return;
  const bool by_row = gating == Gating::kByRow;
  const Bf16Vector gate =
      LoadVector(gates.data + int64_t{blockIdx.x} * gates.columns + (by_row ? 0 : column));
  for (int64_t part = 0; part < x.count; ++part) {
    Bf16* at = x.first.data + (part * x.first.rows + blockIdx.x) * x.first.columns + column;
    const Bf16Vector vector = LoadVector(at);
    const auto scaled = [&](int i) {
      return vector[i] * HardwareSigmoid(by_row ? gate[0] : gate[i]);
    };
    StoreVector(RoundToVector(scaled), at);
  }
}

__global__ void AddParts(const Parts parts, Matrix<Bf16> out) {
  const int column = AwaitColumn();
  if (column >= out.columns) return;
  const int64_t row_start = int64_t{blockIdx.x} * out.columns;
  StoreVector(SumOfParts(parts, row_start, column), out.data + row_start + column);
}

__global__ void CopyColumns(Matrix<Bf16> x, int count, Matrix<Bf16> out) {
  const int column = AwaitColumn();
  if (column >= count) return;
  StoreVector(LoadVector(x.data + int64_t{blockIdx.x} * x.columns + column),
              out.data + int64_t{blockIdx.x} * out.columns + column);
}

// A block takes a row. Its size, which fixes the order of the sum of squares, follows from the
// row's width alone.
constexpr int kMaxNormThreads = 1024;
static_assert(kMaxNormColumns == 4 * kMaxNormThreads * kVectorElements);

// Fewer parts need fewer registers. In a prefill more rows are then in flight, which is what its
// speed depends on, and in a decode step it finds room beside the kernels before and after it.
constexpr int NormRegisters(int vectors, int most_parts) {
  if (vectors > 1 || most_parts > kPartsAtOnce) return 64;
  return most_parts == 1 ? 32 : 40;
}

// For a whole block, which has read its row of the parts and synchronised.
__device__ void DiscardRow(const Parts& parts) {
  const auto discard = [](Matrix<Bf16> matrix, int64_t row) {
    DiscardFromL2(matrix.data + row * matrix.columns, matrix.columns, threadIdx.x, blockDim.x);
  };
#pragma unroll 1
  for (int part = 0; part < parts.count; ++part) {
    discard(parts.first, part * parts.first.rows + blockIdx.x);
  }
  for (const Matrix<Bf16>& source : parts.made_from) {
#pragma unroll 1
    for (int row = blockIdx.x; row < source.rows; row += gridDim.x) discard(source, row);
  }
}

template <int kNormVectors, int kMostParts, bool kRounds>
__global__ void __maxnreg__(NormRegisters(kNormVectors, kMostParts))
    AddAndNormalize(const __grid_constant__ Normalization job) {
  AllowNextKernel();
  const Parts& parts = job.parts;
  const Matrix<Bf16>& residual = job.residual;
  const RmsNorm& norm = job.norm;
  const int row = blockIdx.x;
  const int64_t row_start = int64_t{row} * residual.columns;
  const auto for_each_vector = [&](const auto& visit) {
#pragma unroll
    for (int v = 0; v < kNormVectors; ++v) {
      const int column = (v * blockDim.x + threadIdx.x) * kVectorElements;
      if (column < residual.columns) visit(v, column);
    }
  };
  Bf16Vector gain[kNormVectors];
  if (norm.gain != nullptr) {
    for_each_vector([&](int v, int column) { gain[v] = LoadVector(norm.gain + column); });
  }
  AwaitEarlierKernels();

  Bf16Vector x[kNormVectors];
  float squares = 0;
  for_each_vector([&](int v, int column) {
    x[v] = LoadVector(residual.data + row_start + column);
    if (parts.count > 0) {
      const Bf16Vector sum = SumOfParts<kMostParts>(parts, row_start, column);
      x[v] = RoundToVector([&](int i) { return x[v][i] + sum[i]; });
      StoreVector(x[v], residual.data + row_start + column);
    }
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) squares = fmaf(x[v][i], x[v][i], squares);
  });
  if (norm.gain == nullptr) {
    return for_each_vector(
        [&](int v, int column) { StoreVector(x[v], job.out + row_start + column); });
  }
  const float scale = InverseRms(ReduceBlock(squares, Plus{}), residual.columns, norm.epsilon);
  if (parts.disposable) DiscardRow(parts);
  for_each_vector([&](int v, int column) {
    const Bf16Vector normed =
        RoundToVector([&](int i) { return x[v][i] * scale * Gain(gain[v][i], norm.adds_one); });
    StoreVector(normed, job.out + row_start + column);
    if (!kRounds) return;
    const int tile_rows = job.fp8_tile_rows;
    RoundedVector(normed).Store(
        job.fp8_out + Fp8InputBlockAt(tile_rows, residual.columns / kFp8Block, row / tile_rows,
                                      column / kFp8Block),
        tile_rows, row % tile_rows);
  });
}

}  // namespace

cudaError_t LaunchEmbed(const Queue& queue, const Embedding& embedding) {
  return Launch<Embed>(queue, {dim3(embedding.out.rows), kCopyThreads}, embedding);
}

cudaError_t LaunchScale(const Queue& queue, Matrix<Bf16> x, float factor) {
  return Launch<Scale>(queue, VectorGrid(x.rows, x.columns), x, factor);
}

cudaError_t LaunchScaleBySigmoid(const Queue& queue, Matrix<Bf16> gates, Gating gating, Parts x) {
  return Launch<ScaleBySigmoid>(queue, VectorGrid(x.first.rows, x.first.columns), gates, gating, x);
}

cudaError_t LaunchAddParts(const Queue& queue, Parts parts, Matrix<Bf16> out) {
  return Launch<AddParts>(queue, VectorGrid(out.rows, out.columns), parts, out);
}

cudaError_t LaunchCopyColumns(const Queue& queue, Matrix<Bf16> x, int count, Matrix<Bf16> out) {
  return Launch<CopyColumns>(queue, VectorGrid(x.rows, count), x, count, out);
}

cudaError_t LaunchCapLogits(const Queue& queue, Matrix<float> logits, float cap) {
  const dim3 grid((logits.size() + kCopyThreads - 1) / kCopyThreads);
  return Launch<CapLogits>(queue, {grid, kCopyThreads}, logits.data, logits.size(), cap);
}

cudaError_t LaunchSpreadLogits(const Queue& queue, Matrix<float> logits, const int32_t* sources,
                               Matrix<float> out) {
  const dim3 grid(CeilDiv(out.columns, kCopyThreads), out.rows);
  return Launch<SpreadLogits>(queue, {grid, kCopyThreads}, logits, sources, out);
}

cudaError_t LaunchGatherOutputs(const Queue& queue, const StepView* step, Matrix<Bf16> x,
                                Matrix<Bf16> out) {
  return Launch<GatherOutputs>(queue, {dim3(out.rows), kCopyThreads}, step, x, out);
}

cudaError_t LaunchRecallStates(const Queue& queue, const StepView* step, StatePages pages,
                               Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) {
  return Launch<RecallStates>(queue, {dim3(out.rows), kCopyThreads}, step, pages, x, states, out);
}

cudaError_t LaunchKeepStates(const Queue& queue, const StepView* step, StatePages pages,
                             Matrix<Bf16> x, Bf16* states) {
  return Launch<KeepStates>(queue, {dim3(x.rows), kCopyThreads}, step, pages, x, states);
}

cudaError_t LaunchJoinColumns(const Queue& queue, Matrix<float> first, Matrix<float> out) {
  const dim3 grid(CeilDiv(first.columns, 4 * kCopyThreads), out.rows, out.columns / first.columns);
  return Launch<JoinColumns>(queue, {grid, kCopyThreads}, first, out);
}

cudaError_t LaunchAddAndNormalize(const Queue& queue, const Normalization& normalization) {
  const Parts& parts = normalization.parts;
  const Matrix<Bf16>& residual = normalization.residual;
  const int threads =
      std::min(kMaxNormThreads, CeilDiv(residual.columns, kVectorElements * kWarpSize) * kWarpSize);
  const LaunchShape shape = {dim3(residual.rows), threads};
  const auto launch = [&]<int kNormVectors, int kMostParts>() {
    return normalization.fp8_out != nullptr
               ? Launch<AddAndNormalize<kNormVectors, kMostParts, true>>(queue, shape,
                                                                         normalization)
               : Launch<AddAndNormalize<kNormVectors, kMostParts, false>>(queue, shape,
                                                                          normalization);
  };
  const int vectors = CeilDiv(residual.columns, threads * kVectorElements);
  if (vectors > 2) return launch.operator()<4, kMaxSlices>();
  if (vectors > 1) return launch.operator()<2, kMaxSlices>();
  if (parts.count > kPartsAtOnce) return launch.operator()<1, kMaxSlices>();
  return parts.count > 1 ? launch.operator()<1, kPartsAtOnce>() : launch.operator()<1, 1>();
}

}  // namespace reprise::cuda
