#include "kernels/cuda/backend/cuda_weight.h"

#include <algorithm>
#include <bit>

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

int Int4Shift(const WeightSpec& spec) { return std::countr_zero<unsigned>(spec.int4_block); }

WeightLayout LayoutOf(const WeightSpec& spec) {
  return {spec.format,     spec.experts,   spec.outputs, spec.inputs, spec.use == WeightUse::kGated,
          spec.fp8_inputs, Int4Shift(spec)};
}

}  // namespace

StatusOr<std::unique_ptr<Weight>> CudaWeight::Make(const Gpu& gpu, Stager& stager,
                                                   WeightSpec spec) {
  RETURN_IF_ERROR(CheckFormat(spec));
  RETURN_IF_ERROR(CheckWeightShape(spec));
  if (spec.fp8_inputs && !gpu.queue().hopper) {
    return Unimplemented("FP8 activations need a Hopper GPU and a build for sm_90, and this is {}",
                         gpu.name());
  }
  ASSIGN_OR_RETURN(Buffer memory, gpu.Allocate(LayoutOf(spec).bytes()));
  return std::unique_ptr<Weight>(new CudaWeight(gpu, stager, std::move(spec), std::move(memory)));
}

Status CudaWeight::Write(int first_row, std::span<const Bf16> rows) {
  return WriteRows(first_row, {WeightFormat::kBf16, std::as_bytes(rows)});
}

Status CudaWeight::WriteFp8(int first_row, std::span<const Fp8> rows,
                            std::span<const float> scales) {
  if (rows.empty()) return OkStatus();
  NoteScales(first_row, static_cast<int>(rows.size() / spec().inputs), scales);
  return WriteRows(first_row, {WeightFormat::kFp8, std::as_bytes(rows), std::as_bytes(scales)});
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
  return WriteRows(
      first_row,
      {WeightFormat::kNvfp4, std::as_bytes(rows), std::as_bytes(scales), {}, tensor_scale});
}

Status CudaWeight::WriteInt4(int first_row, std::span<const Int4Pair> rows,
                             std::span<const float> scales, std::span<const uint8_t> zeros) {
  return WriteRows(first_row, {WeightFormat::kInt4, std::as_bytes(rows), std::as_bytes(scales),
                               std::as_bytes(zeros)});
}

Status CudaWeight::WriteMxfp4(int first_row, std::span<const Fp4Pair> rows,
                              std::span<const PowerOfTwo> scales) {
  return WriteRows(first_row, {WeightFormat::kMxfp4, std::as_bytes(rows), std::as_bytes(scales)});
}

Status CudaWeight::WriteRows(int first_row, const HostRows& rows) {
  if (rows.codes.empty()) return OkStatus();
  const int count =
      static_cast<int>(8 * rows.codes.size() / BitsOfElement(rows.format) / spec().inputs);
  REPRISE_CHECK(rows.format == spec().format && first_row >= 0 &&
                first_row + count <= spec().rows());
  const size_t row_bytes = (rows.codes.size() + rows.scales.size() + rows.zeros.size()) / count;
  const int step = std::max(1, static_cast<int>(Stager::kSlotBytes / row_bytes));
  for (int first = 0; first < count; first += step) {
    const WeightRows target = {memory_.get(), LayoutOf(spec()), first_row + first,
                               std::min(step, count - first)};
    const auto part = [&](std::span<const std::byte> all) {
      return all.subspan(all.size() / count * first, all.size() / count * target.rows);
    };
    // The scales go first, for they may be floats.
    RETURN_IF_ERROR(stager_.Stage(
        {part(rows.scales), part(rows.zeros), part(rows.codes)}, [&](const std::byte* scales) {
          const auto* zeros = reinterpret_cast<const uint8_t*>(scales) + part(rows.scales).size();
          const StoredRows source = {zeros + part(rows.zeros).size(), scales, zeros,
                                     spec().scales_per_row(), rows.tensor_scale};
          return ToStatus(LaunchPack(gpu_.queue(), target, source), "pack a weight");
        }));
  }
  return OkStatus();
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
  shape.int4_shift = Int4Shift(spec());
  shape.fp8_inputs = spec().fp8_inputs;
  shape.scales_by_tile = spec().fp8_inputs && spec().experts == 1 && scales_.by_tile();
  if (spec().use == WeightUse::kSliced) {
    shape.slices = static_cast<int>(spec().slice_ends.size());
    std::ranges::copy(spec().slice_ends, shape.slice_ends);
  }
  return shape;
}

}  // namespace reprise::cuda
