// An MXFP4 matrix of N rows and K columns has codes, X.weight_blocks, U8 [N, K / 2], and the
// exponents of its blocks' scales, X.weight_scales, U8 [N, K / 32]. Checkpoints hold them in stacks
// of experts: see stacked_experts.h.
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/stored_rows.h"

namespace reprise {
namespace {

class Mxfp4TensorReader final : public QuantisedReader {
 public:
  WeightFormat format() const override { return WeightFormat::kMxfp4; }

  Status Check(const Safetensors& files, const TensorInfo& tensor) const override {
    if (tensor.columns % kMxfp4Block != 0) {
      return Unimplemented("{} has {} columns, which make no whole blocks of {}", tensor.name,
                           tensor.columns, kMxfp4Block);
    }
    RETURN_IF_ERROR(CheckStored(files, NameOfPart(tensor, "weight_blocks"), {"U8"},
                                {tensor.rows, tensor.columns / 2}));
    return CheckStored(files, NameOfPart(tensor, "weight_scales"), {"U8"},
                       {tensor.rows, tensor.columns / kMxfp4Block});
  }

  Status Widen(const Safetensors& files, const TensorInfo& tensor, Range rows,
               std::vector<Bf16>& out) const override {
    ASSIGN_OR_RETURN(const Rows* read, Read(files, {tensor, rows, {0, tensor.columns}}));
    out.resize(2 * read->values.size());
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = WidenMxfp4(read->values[i / 2].bits >> (i % 2 * 4), read->scales[i / kMxfp4Block]);
    }
    return OkStatus();
  }

  Status Write(const Safetensors& files, const TensorWindow& window, Weight& weight,
               int first_row) const override {
    ASSIGN_OR_RETURN(const Rows* read, Read(files, window));
    return weight.WriteMxfp4(first_row, read->values, read->scales);
  }

 private:
  struct Rows {
    std::vector<Fp4Pair> values;
    std::vector<PowerOfTwo> scales;
  };

  // The result lasts until this thread's next call.
  static StatusOr<const Rows*> Read(const Safetensors& files, const TensorWindow& window) {
    thread_local Rows read;
    RETURN_IF_ERROR(ReadRows(files, NameOfPart(window.tensor, "weight_blocks"), window.rows,
                             BlocksOf(window.columns, 2), read.values));
    RETURN_IF_ERROR(ReadRows(files, NameOfPart(window.tensor, "weight_scales"), window.rows,
                             BlocksOf(window.columns, kMxfp4Block), read.scales));
    // The format's NaN is the highest exponent.
    const float largest = PowerToFloat({HighestByte(std::as_bytes(std::span(read.scales)))});
    RETURN_IF_ERROR(CheckNumbers(window.tensor, {}, {&largest, 1}));
    return &read;
  }
};

}  // namespace

const QuantisedReader& Mxfp4Reader() {
  static const Mxfp4TensorReader reader;
  return reader;
}

}  // namespace reprise
