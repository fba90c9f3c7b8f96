#include "worker/model/weights/tensor_source.h"

#include <algorithm>
#include <cstring>

#include "common/base/sha256.h"
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/split_rows.h"
#include "worker/model/weights/stored_rows.h"

namespace reprise {
namespace {

// Runs of `rows` that are small enough to hold in `format`.
std::vector<Range> PiecesOf(Range rows, int width, WeightFormat format = WeightFormat::kBf16) {
  constexpr int kPieceBits = 1 << 24;
  return SplitRows(rows, width, kPieceBits / BitsOfElement(format));
}

// What Weight::Randomize stores in a weight of `format`, widened.
Bf16 RandomElement(const RandomTensor& source, WeightFormat format, int row, int column) {
  if (format == WeightFormat::kBf16) return source.At(row, column);
  if (format == WeightFormat::kFp8) return WidenFp8(source.Fp8At(row, column), source.fp8_scale());
  if (format == WeightFormat::kInt4) {
    return WidenInt4(source.Int4At(row, column / 2).bits >> (column % 2 * 4), kInt4Middle,
                     source.int4_scale());
  }
  if (format == WeightFormat::kMxfp4) {
    return WidenMxfp4(source.Mxfp4At(row, column / 2).bits >> (column % 2 * 4),
                      source.mxfp4_scale());
  }
  return WidenNvfp4(source.Nvfp4At(row, column / 2).bits >> (column % 2 * 4), ToFp8(1),
                    source.nvfp4_scale());
}

}  // namespace

Status TensorSource::FillWithBf16(const TensorWindow& window, Weight& weight, int first_row) const {
  thread_local std::vector<Bf16> values;
  // Quantised rows are widened whole, and only then cut.
  const bool widens = FormatOf(window.tensor) != WeightFormat::kBf16;
  const int width = widens ? window.tensor.columns : window.columns.size();
  for (const Range rows : PiecesOf(window.rows, width)) {
    RETURN_IF_ERROR(Read({window.tensor, rows, window.columns}, values));
    RETURN_IF_ERROR(weight.Write(first_row + rows.begin - window.rows.begin, values));
  }
  return OkStatus();
}

bool StoredTensors::Has(const TensorInfo& tensor) const {
  return files_.tensors().contains(tensor.name) || FindReader(files_, tensor) != nullptr;
}

Status StoredTensors::Check(const TensorInfo& tensor) const {
  if (const QuantisedReader* reader = FindReader(files_, tensor))
    return reader->Check(files_, tensor);
  std::vector<int64_t> shape = {tensor.columns};
  if (tensor.kind == TensorKind::kMatrix) shape.insert(shape.begin(), tensor.rows);
  if (tensor.kind == TensorKind::kFilters) shape = {tensor.rows, 1, tensor.columns};
  return CheckStored(files_, tensor.name, {"BF16", "F16", "F32"}, shape);
}

StatusOr<bool> StoredTensors::AreEqual(const TensorInfo& first, const TensorInfo& second) const {
  const Range columns = {0, first.columns};
  std::vector<Bf16> of_first;
  std::vector<Bf16> of_second;
  for (const Range rows : PiecesOf({0, first.rows}, first.columns)) {
    RETURN_IF_ERROR(Read({first, rows, columns}, of_first));
    RETURN_IF_ERROR(Read({second, rows, columns}, of_second));
    if (of_first != of_second) return false;
  }
  return true;
}

WeightFormat StoredTensors::FormatOf(const TensorInfo& tensor) const {
  const QuantisedReader* reader = FindReader(files_, tensor);
  return reader != nullptr ? reader->format() : WeightFormat::kBf16;
}

int StoredTensors::Int4BlockOf(const TensorInfo& tensor) const {
  return Int4BlockIn(files_, tensor);
}

Status StoredTensors::Read(const TensorWindow& window, std::vector<Bf16>& out) const {
  const TensorInfo& tensor = window.tensor;
  if (const QuantisedReader* reader = FindReader(files_, tensor)) {
    RETURN_IF_ERROR(reader->Widen(files_, tensor, window.rows, out));
    KeepColumns(out, tensor.columns, window.columns);
    return OkStatus();
  }
  if (files_.tensors().at(tensor.name).dtype == "BF16") {
    return ReadRows(files_, tensor.name, window.rows, window.columns, out);
  }
  thread_local std::vector<float> wide;
  RETURN_IF_ERROR(ReadFloatRows(files_, tensor.name, window.rows, window.columns, wide));
  out.resize(wide.size());
  std::ranges::transform(wide, out.begin(), [](float value) { return ToBf16(value); });
  return OkStatus();
}

StatusOr<std::vector<float>> StoredTensors::ReadFloats(const TensorInfo& tensor) const {
  std::vector<float> values;
  RETURN_IF_ERROR(ReadFloatRows(files_, tensor.name, {0, 1}, {0, tensor.columns}, values));
  return values;
}

Status StoredTensors::Fill(const TensorWindow& window, Weight& weight, int first_row) const {
  if (weight.spec().format == WeightFormat::kBf16) return FillWithBf16(window, weight, first_row);
  const QuantisedReader& reader = *FindReader(files_, window.tensor);
  for (const Range rows : PiecesOf(window.rows, window.columns.size(), reader.format())) {
    RETURN_IF_ERROR(reader.Write(files_, {window.tensor, rows, window.columns}, weight,
                                 first_row + rows.begin - window.rows.begin));
  }
  return OkStatus();
}

WeightFormat RandomTensors::FormatOf(const TensorInfo& tensor) const {
  if (tensor.kind != TensorKind::kMatrix || named_.by_module.empty()) return tensor.format;
  for (std::string_view module = tensor.name; module.find('.') != std::string_view::npos;) {
    module = module.substr(0, module.rfind('.'));
    if (const auto own = named_.by_module.find(module); own != named_.by_module.end())
      return own->second;
  }
  return tensor.format;
}

int RandomTensors::Int4BlockOf(const TensorInfo&) const { return named_.int4_block; }

Status RandomTensors::Read(const TensorWindow& window, std::vector<Bf16>& out) const {
  const RandomTensor generator = Generator(window);
  const WeightFormat format = FormatOf(window.tensor);
  out.clear();
  for (int row = 0; row < window.rows.size(); ++row) {
    for (int column = 0; column < window.columns.size(); ++column) {
      const Bf16 value = RandomElement(generator, format, row, column);
      out.push_back(window.tensor.kind == TensorKind::kGain ? ToBf16(1 + ToFloat(value)) : value);
    }
  }
  return OkStatus();
}

StatusOr<std::vector<float>> RandomTensors::ReadFloats(const TensorInfo& tensor) const {
  std::vector<Bf16> rounded;
  RETURN_IF_ERROR(Read({tensor, {0, 1}, {0, tensor.columns}}, rounded));
  std::vector<float> values(rounded.size());
  std::ranges::transform(rounded, values.begin(), ToFloat);
  return values;
}

Status RandomTensors::Fill(const TensorWindow& window, Weight& weight, int first_row) const {
  if (weight.spec().format != FormatOf(window.tensor))
    return FillWithBf16(window, weight, first_row);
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
