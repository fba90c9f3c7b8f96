// An NVFP4 matrix of N rows and K columns has codes, U8 [N, K / 2], the scales of its blocks,
// X.weight_scale, F8_E4M3 [N, K / 16], and one F32 for the whole:
//
//   Model Optimizer      X.weight         X.weight_scale_2, which multiplies
//   compressed-tensors   X.weight_packed  X.weight_global_scale, which divides
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/stored_rows.h"

namespace reprise {
namespace {

struct Nvfp4Names {
  Nvfp4Names(const Safetensors& files, const TensorInfo& tensor)
      : divides(!files.tensors().contains(tensor.name)),
        codes(NameOfPart(tensor, divides ? "weight_packed" : "weight")),
        block_scales(NameOfPart(tensor, "weight_scale")),
        tensor_scale(NameOfPart(tensor, divides ? "weight_global_scale" : "weight_scale_2")) {}

  bool divides;
  std::string codes, block_scales, tensor_scale;
};

class Nvfp4TensorReader final : public QuantisedReader {
 public:
  WeightFormat format() const override { return WeightFormat::kNvfp4; }

  Status Check(const Safetensors& files, const TensorInfo& tensor) const override {
    const Nvfp4Names names(files, tensor);
    if (!files.tensors().contains(names.block_scales)) {
      return Unimplemented("{} is stored as U8, which is supported only beside {}", names.codes,
                           names.block_scales);
    }
    if (tensor.columns % kNvfp4Block != 0) {
      return Unimplemented("{} has {} columns, which make no whole blocks of {}", tensor.name,
                           tensor.columns, kNvfp4Block);
    }
    RETURN_IF_ERROR(CheckStored(files, names.codes, {"U8"}, {tensor.rows, tensor.columns / 2}));
    RETURN_IF_ERROR(CheckStored(files, names.block_scales, {"F8_E4M3"},
                                {tensor.rows, tensor.columns / kNvfp4Block}));
    const auto scale = files.tensors().find(names.tensor_scale);
    const size_t rank = scale == files.tensors().end() ? 0 : scale->second.shape.size();
    return CheckStored(files, names.tensor_scale, {"F32"}, std::vector<int64_t>(rank, 1));
  }

  Status Widen(const Safetensors& files, const TensorInfo& tensor, Range rows,
               std::vector<Bf16>& out) const override {
    ASSIGN_OR_RETURN(const Rows* read, Read(files, {tensor, rows, {0, tensor.columns}}));
    out.resize(2 * read->values.size());
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = WidenNvfp4(read->values[i / 2].bits >> (i % 2 * 4), read->scales[i / kNvfp4Block],
                          read->tensor_scale[0]);
    }
    return OkStatus();
  }

  Status Write(const Safetensors& files, const TensorWindow& window, Weight& weight,
               int first_row) const override {
    ASSIGN_OR_RETURN(const Rows* read, Read(files, window));
    return weight.WriteNvfp4(first_row, read->values, read->scales, read->tensor_scale[0]);
  }

 private:
  struct Rows {
    std::vector<Fp4Pair> values;
    std::vector<Fp8> scales;
    std::vector<float> tensor_scale;  // One number.
  };

  // The result lasts until this thread's next call.
  static StatusOr<const Rows*> Read(const Safetensors& files, const TensorWindow& window) {
    thread_local Rows read;
    const Nvfp4Names names(files, window.tensor);
    RETURN_IF_ERROR(
        ReadRows(files, names.codes, window.rows, BlocksOf(window.columns, 2), read.values));
    RETURN_IF_ERROR(ReadRows(files, names.block_scales, window.rows,
                             BlocksOf(window.columns, kNvfp4Block), read.scales));
    RETURN_IF_ERROR(ReadRows(files, names.tensor_scale, {0, 1}, {0, 1}, read.tensor_scale));
    if (names.divides) read.tensor_scale[0] = 1 / read.tensor_scale[0];
    RETURN_IF_ERROR(CheckNumbers(window.tensor, read.scales, read.tensor_scale));
    return &read;
  }
};

}  // namespace

const QuantisedReader& Nvfp4Reader() {
  static const Nvfp4TensorReader reader;
  return reader;
}

}  // namespace reprise
