// An FP8 matrix of N rows and K columns is X.weight, F8_E4M3 [N, K]. Its scales are X.weight_scale
// or X.weight_scale_inv, which despite its name multiplies too. There is one for each block,
// [N / 128, K / 128] rounded up, one for each row, [N] or [N, 1], or one in all.
#include <algorithm>

#include "common/base/ceil_div.h"
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/stored_rows.h"

namespace reprise {
namespace {

struct Fp8Scales {
  std::string name;
  std::vector<int64_t> shape;  // What it must be.
  int rows_each = 0;
  bool by_block = false;  // Otherwise a row has one scale.
};

Fp8Scales FindFp8Scales(const Safetensors& files, const TensorInfo& tensor) {
  Fp8Scales blocks{NameOfPart(tensor, "weight_scale_inv"),
                   {CeilDiv(tensor.rows, kFp8Block), CeilDiv(tensor.columns, kFp8Block)},
                   kFp8Block,
                   true};
  if (!files.tensors().contains(blocks.name)) blocks.name = NameOfPart(tensor, "weight_scale");
  const auto stored = files.tensors().find(blocks.name);
  if (stored == files.tensors().end()) return blocks;
  const std::vector<int64_t>& shape = stored->second.shape;
  if (std::ranges::count(shape, 1) == std::ssize(shape)) return {blocks.name, shape, tensor.rows};
  const bool by_row =
      shape[0] == tensor.rows && std::ranges::count(shape, 1) + 1 == std::ssize(shape);
  return by_row ? Fp8Scales{blocks.name, shape, 1} : blocks;
}

class Fp8TensorReader final : public QuantisedReader {
 public:
  WeightFormat format() const override { return WeightFormat::kFp8; }

  Status Check(const Safetensors& files, const TensorInfo& tensor) const override {
    const Fp8Scales scales = FindFp8Scales(files, tensor);
    if (!files.tensors().contains(scales.name)) {
      return Unimplemented(
          "{0} is stored as F8_E4M3, which is supported only beside {1} or {1}_inv", tensor.name,
          scales.name);
    }
    RETURN_IF_ERROR(CheckStored(files, tensor.name, {"F8_E4M3"}, {tensor.rows, tensor.columns}));
    return CheckStored(files, scales.name, {"F32", "BF16", "F16"}, scales.shape);
  }

  Status Widen(const Safetensors& files, const TensorInfo& tensor, Range rows,
               std::vector<Bf16>& out) const override {
    ASSIGN_OR_RETURN(const Rows* read, Read(files, {tensor, rows, {0, tensor.columns}}));
    const int blocks = CeilDiv(tensor.columns, kFp8Block);
    out.resize(read->values.size());
    for (int64_t row = 0, i = 0; row < rows.size(); ++row) {
      for (int column = 0; column < tensor.columns; ++column, ++i) {
        out[i] = WidenFp8(read->values[i], read->scales[row * blocks + column / kFp8Block]);
      }
    }
    return OkStatus();
  }

  Status Write(const Safetensors& files, const TensorWindow& window, Weight& weight,
               int first_row) const override {
    ASSIGN_OR_RETURN(const Rows* read, Read(files, window));
    return weight.WriteFp8(first_row, read->values, read->scales);
  }

 private:
  struct Rows {
    std::vector<Fp8> values;
    std::vector<float> stored_scales;
    std::vector<float> scales;  // For each block of each row.
  };

  // The result lasts until this thread's next call.
  static StatusOr<const Rows*> Read(const Safetensors& files, const TensorWindow& window) {
    thread_local Rows read;
    RETURN_IF_ERROR(ReadRows(files, window.tensor.name, window.rows, window.columns, read.values));
    const Fp8Scales scales = FindFp8Scales(files, window.tensor);
    const Range blocks = BlocksOf(window.columns, kFp8Block);
    const Range rows = BlocksOf(window.rows, scales.rows_each);
    const Range columns = scales.by_block ? blocks : Range{0, 1};
    const bool is_vector = scales.shape.size() == 1;
    RETURN_IF_ERROR(ReadFloatRows(files, scales.name, is_vector ? columns : rows,
                                  is_vector ? rows : columns, read.stored_scales));
    read.scales.clear();
    for (int row = window.rows.begin; row < window.rows.end; ++row) {
      const int64_t first = int64_t{row / scales.rows_each - rows.begin} * columns.size();
      for (int block = 0; block < blocks.size(); ++block) {
        read.scales.push_back(read.stored_scales[first + (scales.by_block ? block : 0)]);
      }
    }
    RETURN_IF_ERROR(CheckNumbers(window.tensor, read.values, read.stored_scales));
    return &read;
  }
};

}  // namespace

const QuantisedReader& Fp8Reader() {
  static const Fp8TensorReader reader;
  return reader;
}

}  // namespace reprise
