#include "worker/model/weights/tensor_source.h"

#include <algorithm>
#include <cstring>

#include "common/base/sha256.h"
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/stored_rows.h"

namespace reprise {
namespace {

constexpr int kPieceElements = 1 << 19;

// The window's rows in runs that are small enough to hold.
std::vector<Range> PiecesOf(const TensorWindow& window) {
  const int step = std::max(1, kPieceElements / window.tensor.columns);
  std::vector<Range> pieces;
  for (int row = window.rows.begin; row < window.rows.end; row += step) {
    pieces.push_back({row, std::min(row + step, window.rows.end)});
  }
  return pieces;
}

// What Weight::Randomize stores in a weight of `format`, widened.
Bf16 RandomElement(const RandomTensor& source, WeightFormat format, int row, int column) {
  if (format == WeightFormat::kBf16) return source.At(row, column);
  if (format == WeightFormat::kFp8) return WidenFp8(source.Fp8At(row, column), source.fp8_scale());
  return WidenNvfp4(source.Nvfp4At(row, column / 2).bits >> (column % 2 * 4), ToFp8(1),
                    source.nvfp4_scale());
}

}  // namespace

Status TensorSource::FillWithBf16(const TensorWindow& window, Weight& weight, int first_row) const {
  for (const Range rows : PiecesOf(window)) {
    ASSIGN_OR_RETURN(const std::vector<Bf16> values, Read({window.tensor, rows, window.columns}));
    RETURN_IF_ERROR(weight.Write(first_row + rows.begin - window.rows.begin, values));
  }
  return OkStatus();
}

Status StoredTensors::Check(const TensorInfo& tensor) const {
  std::vector<int64_t> shape = {tensor.columns};
  if (tensor.kind == TensorKind::kMatrix) {
    if (files_.tensors().contains(tensor.name) && FormatOf(tensor) != WeightFormat::kBf16) {
      return CheckQuantised(files_, tensor);
    }
    shape.insert(shape.begin(), tensor.rows);
  }
  return CheckStored(files_, tensor.name, {"BF16", "F16", "F32"}, shape);
}

StatusOr<bool> StoredTensors::AreEqual(const TensorInfo& first, const TensorInfo& second) const {
  const Range columns = {0, first.columns};
  for (const Range rows : PiecesOf({first, {0, first.rows}, columns})) {
    ASSIGN_OR_RETURN(const std::vector<Bf16> of_first, Read({first, rows, columns}));
    ASSIGN_OR_RETURN(const std::vector<Bf16> of_second, Read({second, rows, columns}));
    if (of_first != of_second) return false;
  }
  return true;
}

WeightFormat StoredTensors::FormatOf(const TensorInfo& tensor) const {
  return FormatOfType(files_.tensors().at(tensor.name).dtype);
}

StatusOr<std::vector<Bf16>> StoredTensors::Read(const TensorWindow& window) const {
  if (FormatOf(window.tensor) != WeightFormat::kBf16) return ReadWidened(files_, window);
  const std::string& name = window.tensor.name;
  if (files_.tensors().at(name).dtype == "BF16")
    return ReadRows<Bf16>(files_, name, window.rows, window.columns);
  ASSIGN_OR_RETURN(const std::vector<float> wide,
                   ReadFloatRows(files_, name, window.rows, window.columns));
  std::vector<Bf16> values(wide.size());
  std::ranges::transform(wide, values.begin(), [](float value) { return ToBf16(value); });
  return values;
}

StatusOr<std::vector<float>> StoredTensors::ReadFloats(const TensorInfo& tensor) const {
  return ReadFloatRows(files_, tensor.name, {0, 1}, {0, tensor.columns});
}

Status StoredTensors::Fill(const TensorWindow& window, Weight& weight, int first_row) const {
  if (weight.spec().format == WeightFormat::kBf16) return FillWithBf16(window, weight, first_row);
  for (const Range rows : PiecesOf(window)) {
    RETURN_IF_ERROR(WriteQuantised(files_, {window.tensor, rows, window.columns}, weight,
                                   first_row + rows.begin - window.rows.begin));
  }
  return OkStatus();
}

WeightFormat RandomTensors::FormatOf(const TensorInfo& tensor) const { return tensor.format; }

StatusOr<std::vector<Bf16>> RandomTensors::Read(const TensorWindow& window) const {
  const RandomTensor generator = Generator(window);
  std::vector<Bf16> values;
  for (int row = 0; row < window.rows.size(); ++row) {
    for (int column = 0; column < window.columns.size(); ++column) {
      const Bf16 value = RandomElement(generator, window.tensor.format, row, column);
      values.push_back(window.tensor.kind == TensorKind::kGain ? ToBf16(1 + ToFloat(value))
                                                               : value);
    }
  }
  return values;
}

StatusOr<std::vector<float>> RandomTensors::ReadFloats(const TensorInfo& tensor) const {
  ASSIGN_OR_RETURN(const std::vector<Bf16> rounded, Read({tensor, {0, 1}, {0, tensor.columns}}));
  std::vector<float> values(rounded.size());
  std::ranges::transform(rounded, values.begin(), ToFloat);
  return values;
}

Status RandomTensors::Fill(const TensorWindow& window, Weight& weight, int first_row) const {
  if (weight.spec().format != window.tensor.format) return FillWithBf16(window, weight, first_row);
  return weight.Randomize(first_row, window.rows.size(), Generator(window));
}

RandomTensor RandomTensors::Generator(const TensorWindow& window) const {
  const int64_t width = window.tensor.columns;
  RandomTensor generator{.deviation = deviation_,
                         .first_index = window.rows.begin * width + window.columns.begin,
                         .row_stride = width};
  const Sha256Digest name_hash = Sha256().Add(window.tensor.name).Finish();
  std::memcpy(&generator.key, name_hash.data(), sizeof generator.key);
  return generator;
}

}  // namespace reprise
