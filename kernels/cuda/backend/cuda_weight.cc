#include "kernels/cuda/backend/cuda_weight.h"

#include <algorithm>

#include "kernels/contract/weight_format.h"
#include "kernels/cuda/ops/dense/fill.h"

namespace reprise::cuda {
namespace {

// Rows are read, and bf16 results written, 16 bytes at a time.
constexpr int kWidthMultiple = 8;

Status CheckWeightShape(const WeightSpec& spec) {
  const int width = spec.use == WeightUse::kGated ? spec.outputs / 2 : spec.outputs;
  if (spec.inputs % kWidthMultiple != 0 ||
      (spec.use != WeightUse::kVocabulary && width % kWidthMultiple != 0)) {
    return Unimplemented("the CUDA backend needs widths that are multiples of {}, not {} by {}",
                         kWidthMultiple, width, spec.inputs);
  }
  if (spec.slice_ends.size() > kMaxSlices) {
    return Unimplemented("the CUDA backend takes at most {} slices, not {}", kMaxSlices,
                         spec.slice_ends.size());
  }
  for (const int end : spec.slice_ends) {
    if (end != spec.inputs && end % kProductBlock != 0) {
      return Unimplemented("the CUDA backend needs slices that end on multiples of {}, not on {}",
                           kProductBlock, end);
    }
  }
  return OkStatus();
}

WeightLayout LayoutOf(const WeightSpec& spec) {
  return {spec.format,    spec.experts, spec.outputs, spec.inputs, spec.use == WeightUse::kGated,
          spec.fp8_inputs};
}

}  // namespace

StatusOr<std::unique_ptr<Weight>> CudaWeight::Make(const Gpu& gpu, WeightSpec spec) {
  RETURN_IF_ERROR(CheckFormat(spec));
  RETURN_IF_ERROR(CheckWeightShape(spec));
  if (spec.fp8_inputs && !gpu.queue().hopper) {
    return Unimplemented("FP8 activations need a Hopper GPU, and this is {}", gpu.name());
  }
  ASSIGN_OR_RETURN(Buffer memory, gpu.Allocate(LayoutOf(spec).bytes()));
  return std::unique_ptr<Weight>(new CudaWeight(gpu, std::move(spec), std::move(memory)));
}

Status CudaWeight::Write(int first_row, std::span<const Bf16> rows) {
  if (rows.empty()) return OkStatus();
  const int count = static_cast<int>(rows.size() / spec().inputs);
  REPRISE_CHECK(first_row >= 0 && first_row + count <= spec().rows());
  if (spec().use == WeightUse::kGated) return WriteInterleaved(first_row, count, rows.data());
  return gpu_.Copy(rows.data(), DataOf<Bf16>(memory_) + int64_t{first_row} * spec().inputs,
                   static_cast<int64_t>(rows.size_bytes()));
}

Status CudaWeight::WriteFp8(int first_row, std::span<const Fp8> rows,
                            std::span<const float> scales) {
  if (rows.empty()) return OkStatus();
  REPRISE_CHECK(spec().format == WeightFormat::kFp8);
  const int count = static_cast<int>(rows.size() / spec().inputs);
  NoteScales(first_row, count, scales);
  return WriteQuantised(first_row, count, std::as_bytes(rows), std::as_bytes(scales), 1);
}

void CudaWeight::NoteScales(int first_row, int rows, std::span<const float> scales) {
  if (!spec().fp8_inputs || spec().experts > 1 || scales.empty()) return;
  const size_t of_row = spec().scales_per_row();
  for (int row = 0; row < rows; ++row) {
    scales_.Note(LayoutOf(spec()).StoredRow(first_row + row),
                 scales.subspan(row * of_row % scales.size(), of_row));
  }
}

Status CudaWeight::WriteNvfp4(int first_row, std::span<const Fp4Pair> rows,
                              std::span<const Fp8> scales, float tensor_scale) {
  if (rows.empty()) return OkStatus();
  REPRISE_CHECK(spec().format == WeightFormat::kNvfp4);
  return WriteQuantised(first_row, static_cast<int>(2 * rows.size() / spec().inputs),
                        std::as_bytes(rows), std::as_bytes(scales), tensor_scale);
}

Status CudaWeight::WriteQuantised(int first_row, int rows, std::span<const std::byte> codes,
                                  std::span<const std::byte> scales, float tensor_scale) {
  REPRISE_CHECK(first_row >= 0 && first_row + rows <= spec().rows());
  // The scales go first, for they may be floats and the codes need no alignment.
  return gpu_.Stage({scales, codes}, [&](const std::byte* staged) {
    const StoredRows source = {reinterpret_cast<const uint8_t*>(staged) + scales.size(), staged,
                               tensor_scale};
    return ToStatus(
        LaunchPack(gpu_.queue(), {memory_.get(), LayoutOf(spec()), first_row, rows}, source),
        "pack a weight");
  });
}

Status CudaWeight::WriteInterleaved(int first_row, int rows, const Bf16* source) {
  RETURN_IF_ERROR(gpu_.Select());
  const int half = spec().outputs / 2;
  const int64_t columns = spec().inputs;
  const int end = first_row + rows;
  for (int row = first_row; row < end;) {
    // One strided copy takes all the whole runs of a half, or else what there is of one run.
    const int in_half = std::min(end, (row / half + 1) * half) - row;
    const int run_rows = std::min(in_half, kGateRun - row % kGateRun);
    const int runs = run_rows == kGateRun ? in_half / kGateRun : 1;
    const size_t run_bytes = run_rows * columns * sizeof(Bf16);
    RETURN_IF_ERROR(ToStatus(
        cudaMemcpy2DAsync(DataOf<Bf16>(memory_) + LayoutOf(spec()).StoredRow(row) * columns,
                          2 * kGateRun * columns * sizeof(Bf16),
                          source + (row - first_row) * columns, run_bytes, run_bytes, runs,
                          cudaMemcpyHostToDevice, gpu_.queue().stream),
        "copy a weight"));
    row += runs * run_rows;
  }
  return gpu_.Synchronize();
}

Status CudaWeight::Randomize(int first_row, int rows, const RandomTensor& source) {
  REPRISE_CHECK(first_row >= 0 && first_row + rows <= spec().rows());
  NoteScales(first_row, rows, std::vector(spec().scales_per_row(), source.fp8_scale()));
  RETURN_IF_ERROR(gpu_.Select());
  return ToStatus(
      LaunchRandomize(gpu_.queue(), {memory_.get(), LayoutOf(spec()), first_row, rows}, source),
      "make random weights");
}

ProductShape CudaWeight::ShapeOf(ProductResult result, int rows) const {
  ProductShape shape = {result,          rows,         spec().outputs, spec().inputs, 1,
                        {spec().inputs}, spec().format};
  shape.experts = spec().experts;
  shape.activation = spec().activation;
  shape.fp8_inputs = spec().fp8_inputs;
  shape.scales_by_tile = spec().fp8_inputs && spec().experts == 1 && scales_.by_tile();
  if (spec().use == WeightUse::kSliced) {
    shape.slices = static_cast<int>(spec().slice_ends.size());
    std::ranges::copy(spec().slice_ends, shape.slice_ends);
  }
  return shape;
}

}  // namespace reprise::cuda
