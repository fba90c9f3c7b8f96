#include "worker/model/tensor_source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "common/base/sha256.h"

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

// Exact for every fp16 number, the subnormal ones included.
float WidenFp16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude >= 0x7C00U) return FloatFromBits(sign | 0x7F800000U | (magnitude << 13));
  return FloatFromBits(sign | BitsOf(FloatFromBits(magnitude << 13) * 0x1p112F));
}

// Reads the window's rows as elements of type Stored, and converts those in its columns.
template <typename Stored, typename Convert>
StatusOr<std::vector<Bf16>> ReadAs(const Safetensors& files, const StoredTensor& stored,
                                   const TensorWindow& window, Convert convert) {
  const int64_t width = window.tensor.columns;
  std::vector<Stored> rows(window.rows.size() * width);
  RETURN_IF_ERROR(files.Read(stored, window.rows.begin * width * sizeof(Stored),
                             std::as_writable_bytes(std::span(rows))));
  std::vector<Bf16> values(int64_t{window.rows.size()} * window.columns.size());
  auto next = values.begin();
  for (auto row = rows.begin(); row != rows.end(); row += width) {
    next = std::transform(row + window.columns.begin, row + window.columns.end, next, convert);
  }
  return values;
}

}  // namespace

Status StoredTensors::Check(const TensorInfo& tensor) const {
  const auto entry = files_.tensors().find(tensor.name);
  if (entry == files_.tensors().end()) return NotFound("the weights lack {}", tensor.name);
  const StoredTensor& stored = entry->second;
  if (stored.dtype != "BF16" && stored.dtype != "F16" && stored.dtype != "F32") {
    return Unimplemented("{} is stored as {}, and only BF16, F16 and F32 are supported",
                         tensor.name, stored.dtype);
  }
  std::vector<int64_t> shape = {tensor.columns};
  if (tensor.kind == TensorKind::kMatrix) shape.insert(shape.begin(), tensor.rows);
  if (stored.shape != shape) {
    return InvalidArgument("{} has the shape {}, and config.json implies {}", tensor.name,
                           stored.shape, shape);
  }
  return OkStatus();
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

StatusOr<std::vector<Bf16>> StoredTensors::Read(const TensorWindow& window) const {
  const StoredTensor& stored = files_.tensors().at(window.tensor.name);
  if (stored.dtype == "BF16") return ReadAs<Bf16>(files_, stored, window, std::identity());
  if (stored.dtype == "F16") {
    return ReadAs<uint16_t>(files_, stored, window,
                            [](uint16_t bits) { return ToBf16(WidenFp16(bits)); });
  }
  return ReadAs<float>(files_, stored, window, [](float value) { return ToBf16(value); });
}

Status StoredTensors::Fill(const TensorWindow& window, Weight& weight, int first_row) const {
  for (const Range rows : PiecesOf(window)) {
    ASSIGN_OR_RETURN(const std::vector<Bf16> values, Read({window.tensor, rows, window.columns}));
    RETURN_IF_ERROR(weight.Write(first_row + rows.begin - window.rows.begin, values));
  }
  return OkStatus();
}

StatusOr<std::vector<Bf16>> RandomTensors::Read(const TensorWindow& window) const {
  const RandomTensor generator = Generator(window);
  std::vector<Bf16> values;
  for (int row = 0; row < window.rows.size(); ++row) {
    for (int column = 0; column < window.columns.size(); ++column) {
      const Bf16 value = generator.At(row, column);
      values.push_back(window.tensor.kind == TensorKind::kGain ? ToBf16(1 + ToFloat(value))
                                                               : value);
    }
  }
  return values;
}

Status RandomTensors::Fill(const TensorWindow& window, Weight& weight, int first_row) const {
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
