#include "kernels/cuda/cuda_weight.h"

#include <algorithm>

#include "kernels/cuda/product/fill.h"

namespace reprise::cuda {
namespace {

// Rows are read, and bf16 results written, 16 bytes at a time.
constexpr int kWidthMultiple = 8;

Status CheckWeightShape(const WeightSpec& spec) {
  if (spec.format != WeightFormat::kBf16) {
    return Unimplemented("the CUDA backend lacks FP8 and NVFP4 weights, which --device cpu has");
  }
  if (spec.experts != 1) {
    return Unimplemented("the CUDA backend lacks experts, which --device cpu has");
  }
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

}  // namespace

StatusOr<std::unique_ptr<Weight>> CudaWeight::Make(const Gpu& gpu, WeightSpec spec) {
  RETURN_IF_ERROR(CheckWeightShape(spec));
  ASSIGN_OR_RETURN(Buffer memory, gpu.Allocate(int64_t{spec.outputs} * spec.inputs * sizeof(Bf16)));
  return std::unique_ptr<Weight>(new CudaWeight(gpu, std::move(spec), std::move(memory)));
}

Status CudaWeight::Write(int first_row, std::span<const Bf16> rows) {
  if (rows.empty()) return OkStatus();
  const int count = static_cast<int>(rows.size() / spec().inputs);
  REPRISE_CHECK(first_row >= 0 && first_row + count <= spec().outputs);
  if (spec().use == WeightUse::kGated) return WriteInterleaved(first_row, count, rows.data());
  return gpu_.Copy(rows.data(), DataOf<Bf16>(memory_) + int64_t{first_row} * spec().inputs,
                   static_cast<int64_t>(rows.size_bytes()));
}

Status CudaWeight::WriteFp8(int /*first_row*/, std::span<const Fp8> /*rows*/,
                            std::span<const float> /*scales*/) {
  return Internal("FP8 rows for a bf16 weight");
}

Status CudaWeight::WriteNvfp4(int /*first_row*/, std::span<const Fp4Pair> /*rows*/,
                              std::span<const Fp8> /*scales*/, float /*tensor_scale*/) {
  return Internal("NVFP4 rows for a bf16 weight");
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
        cudaMemcpy2DAsync(DataOf<Bf16>(memory_) + InterleavedGateRow(row, spec().outputs) * columns,
                          2 * kGateRun * columns * sizeof(Bf16),
                          source + (row - first_row) * columns, run_bytes, run_bytes, runs,
                          cudaMemcpyHostToDevice, gpu_.queue().stream),
        "copy a weight"));
    row += runs * run_rows;
  }
  return gpu_.Synchronize();
}

Status CudaWeight::Randomize(int first_row, int rows, const RandomTensor& source) {
  REPRISE_CHECK(first_row >= 0 && first_row + rows <= spec().outputs);
  RETURN_IF_ERROR(gpu_.Select());
  const int gated_outputs = spec().use == WeightUse::kGated ? spec().outputs : 0;
  return ToStatus(LaunchRandomize(gpu_.queue(), {DataOf<Bf16>(memory_), spec().inputs, first_row,
                                                 rows, source, gated_outputs}),
                  "make random weights");
}

ProductShape CudaWeight::ShapeOf(ProductResult result, int rows) const {
  ProductShape shape = {result, rows, spec().outputs, spec().inputs, 1, {spec().inputs}};
  if (spec().use == WeightUse::kSliced) {
    shape.slices = static_cast<int>(spec().slice_ends.size());
    std::ranges::copy(spec().slice_ends, shape.slice_ends);
  }
  return shape;
}

}  // namespace reprise::cuda
