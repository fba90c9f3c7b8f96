#include "worker/model/weights/quantised_tensors.h"

#include <algorithm>
#include <cmath>

#include "worker/model/weights/stored_rows.h"

namespace reprise {
namespace {

constexpr std::string_view kFp8Scales = "_scale_inv";
constexpr std::string_view kBlockScales = "_scale";
constexpr std::string_view kTensorScale = "_scale_2";

std::string ScaleName(const TensorInfo& tensor, std::string_view suffix) {
  return tensor.name + std::string(suffix);
}

int Blocks(int count, int block) { return (count + block - 1) / block; }
Range BlocksOf(Range range, int block) { return {range.begin / block, Blocks(range.end, block)}; }

bool IsFp8(const Safetensors& files, const TensorInfo& tensor) {
  return FormatOfType(files.tensors().at(tensor.name).dtype) == WeightFormat::kFp8;
}

Status CheckNumbers(const TensorInfo& tensor, std::span<const Fp8> codes,
                    std::span<const float> scales) {
  const auto usable = [](float scale) { return std::abs(scale) < kFp8ScaleLimit; };
  if (std::ranges::none_of(codes, IsFp8NaN) && std::ranges::all_of(scales, usable))
    return OkStatus();
  return DataLoss("{} or its scales hold NaN, or a scale of {} or more", tensor.name,
                  kFp8ScaleLimit);
}

// These two hold what Weight::WriteFp8 and WriteNvfp4 take, for a window that cuts no block.

struct Fp8Rows {
  std::vector<Fp8> values;
  std::vector<float> scales;
};

struct Nvfp4Rows {
  std::vector<Fp4Pair> values;
  std::vector<Fp8> scales;
  float tensor_scale = 0;
};

StatusOr<Fp8Rows> ReadFp8(const Safetensors& files, const TensorWindow& window) {
  const TensorInfo& tensor = window.tensor;
  Fp8Rows read;
  ASSIGN_OR_RETURN(read.values, ReadRows<Fp8>(files, tensor.name, window.rows, window.columns));
  const Range row_blocks = BlocksOf(window.rows, kFp8Block);
  const Range column_blocks = BlocksOf(window.columns, kFp8Block);
  ASSIGN_OR_RETURN(const std::vector<float> scales,
                   ReadFloatRows(files, ScaleName(tensor, kFp8Scales), row_blocks, column_blocks));
  for (int row = window.rows.begin; row < window.rows.end; ++row) {
    const auto first = scales.begin() + (row / kFp8Block - row_blocks.begin) * column_blocks.size();
    read.scales.insert(read.scales.end(), first, first + column_blocks.size());
  }
  RETURN_IF_ERROR(CheckNumbers(tensor, read.values, scales));
  return read;
}

StatusOr<Nvfp4Rows> ReadNvfp4(const Safetensors& files, const TensorWindow& window) {
  const TensorInfo& tensor = window.tensor;
  Nvfp4Rows read;
  ASSIGN_OR_RETURN(read.values,
                   ReadRows<Fp4Pair>(files, tensor.name, window.rows, BlocksOf(window.columns, 2)));
  ASSIGN_OR_RETURN(read.scales, ReadRows<Fp8>(files, ScaleName(tensor, kBlockScales), window.rows,
                                              BlocksOf(window.columns, kNvfp4Block)));
  ASSIGN_OR_RETURN(const std::vector<float> scale,
                   ReadFloatRows(files, ScaleName(tensor, kTensorScale), {0, 1}, {0, 1}));
  RETURN_IF_ERROR(CheckNumbers(tensor, read.scales, scale));
  read.tensor_scale = scale.front();
  return read;
}

// `element(row, column)` counts rows from the window's first, and columns from the tensor's.
template <typename Element>
std::vector<Bf16> Collect(const TensorWindow& window, Element element) {
  std::vector<Bf16> values;
  values.reserve(int64_t{window.rows.size()} * window.columns.size());
  for (int64_t row = 0; row < window.rows.size(); ++row) {
    for (int column = window.columns.begin; column < window.columns.end; ++column) {
      values.push_back(element(row, column));
    }
  }
  return values;
}

}  // namespace

WeightFormat FormatOfType(std::string_view dtype) {
  if (dtype == "F8_E4M3") return WeightFormat::kFp8;
  return dtype == "U8" ? WeightFormat::kNvfp4 : WeightFormat::kBf16;
}

bool IsScaleName(std::string_view name) {
  return name.ends_with(kFp8Scales) || name.ends_with(kBlockScales) || name.ends_with(kTensorScale);
}

Status CheckQuantised(const Safetensors& files, const TensorInfo& tensor) {
  const bool fp8 = IsFp8(files, tensor);
  const std::string scales = ScaleName(tensor, fp8 ? kFp8Scales : kBlockScales);
  if (!files.tensors().contains(scales)) {
    return Unimplemented("{} is stored as {}, which is supported only beside {}", tensor.name,
                         files.tensors().at(tensor.name).dtype, scales);
  }
  if (fp8) {
    RETURN_IF_ERROR(CheckStored(files, tensor.name, {"F8_E4M3"}, {tensor.rows, tensor.columns}));
    return CheckStored(files, scales, {"F32", "BF16"},
                       {Blocks(tensor.rows, kFp8Block), Blocks(tensor.columns, kFp8Block)});
  }
  if (tensor.columns % kNvfp4Block != 0) {
    return InvalidArgument("{} has {} columns, which are not whole blocks of NVFP4", tensor.name,
                           tensor.columns);
  }
  RETURN_IF_ERROR(CheckStored(files, tensor.name, {"U8"}, {tensor.rows, tensor.columns / 2}));
  RETURN_IF_ERROR(
      CheckStored(files, scales, {"F8_E4M3"}, {tensor.rows, tensor.columns / kNvfp4Block}));
  const std::string scale = ScaleName(tensor, kTensorScale);
  return CheckStored(files, scale, {"F32"}, {1}).ok() ? OkStatus()
                                                      : CheckStored(files, scale, {"F32"}, {});
}

StatusOr<std::vector<Bf16>> ReadWidened(const Safetensors& files, const TensorWindow& window) {
  const int width = window.tensor.columns;
  const TensorWindow whole_rows = {window.tensor, window.rows, {0, width}};
  if (IsFp8(files, window.tensor)) {
    ASSIGN_OR_RETURN(const Fp8Rows read, ReadFp8(files, whole_rows));
    return Collect(window, [&](int64_t row, int column) {
      return WidenFp8(read.values[row * width + column],
                      read.scales[row * Blocks(width, kFp8Block) + column / kFp8Block]);
    });
  }
  ASSIGN_OR_RETURN(const Nvfp4Rows read, ReadNvfp4(files, whole_rows));
  return Collect(window, [&](int64_t row, int column) {
    const int64_t index = row * width + column;
    return WidenNvfp4(read.values[index / 2].bits >> (index % 2 * 4),
                      read.scales[index / kNvfp4Block], read.tensor_scale);
  });
}

Status WriteQuantised(const Safetensors& files, const TensorWindow& window, Weight& weight,
                      int first_row) {
  if (IsFp8(files, window.tensor)) {
    ASSIGN_OR_RETURN(const Fp8Rows read, ReadFp8(files, window));
    return weight.WriteFp8(first_row, read.values, read.scales);
  }
  ASSIGN_OR_RETURN(const Nvfp4Rows read, ReadNvfp4(files, window));
  return weight.WriteNvfp4(first_row, read.values, read.scales, read.tensor_scale);
}

}  // namespace reprise
