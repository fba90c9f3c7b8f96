#include "kernels/reference/reference_backend.h"

#include <algorithm>

#include "kernels/host/host_backend.h"
#include "kernels/host/host_program.h"
#include "kernels/reference/reference_operations.h"

namespace reprise {
namespace {

class RowMajorWeight final : public HostWeight {
 public:
  explicit RowMajorWeight(const WeightSpec& spec) : HostWeight(spec), rows_(spec.rows()) {}

  void ReadRow(int row, Bf16* out) const override { std::ranges::copy(rows_[row], out); }

 private:
  void WriteRow(int row, const Bf16* values) override {
    rows_[row].assign(values, values + spec().inputs);
  }

  void WriteFp8Row(int row, const Fp8* values, const float* scales) override {
    rows_[row].resize(spec().inputs);
    for (int i = 0; i < spec().inputs; ++i)
      rows_[row][i] = WidenFp8(values[i], scales[i / kFp8Block]);
  }

  void WriteNvfp4Row(int row, const Fp4Pair* values, const Fp8* scales,
                     float tensor_scale) override {
    rows_[row].resize(spec().inputs);
    for (int i = 0; i < spec().inputs; ++i) {
      rows_[row][i] =
          WidenNvfp4(values[i / 2].bits >> (i % 2 * 4), scales[i / kNvfp4Block], tensor_scale);
    }
  }

  void WriteInt4Row(int row, const Int4Pair* values, const float* scales,
                    const uint8_t* zeros) override {
    rows_[row].resize(spec().inputs);
    for (int i = 0; i < spec().inputs; ++i) {
      const int block = i / spec().block();
      rows_[row][i] = WidenInt4(values[i / 2].bits >> (i % 2 * 4), zeros[block], scales[block]);
    }
  }

  void WriteMxfp4Row(int row, const Fp4Pair* values, const PowerOfTwo* scales) override {
    rows_[row].resize(spec().inputs);
    for (int i = 0; i < spec().inputs; ++i) {
      rows_[row][i] = WidenMxfp4(values[i / 2].bits >> (i % 2 * 4), scales[i / kMxfp4Block]);
    }
  }

  std::vector<std::vector<Bf16>> rows_;
};

class ReferenceBackend final : public HostBackend {
 public:
  std::string arithmetic() const override { return "reference"; }
  std::string description() const override { return "reference"; }

  // Operations keep a few numbers for each row, position and id.
  int64_t ProgramBytes(const ProgramSpec& spec) const override {
    return 256 * (int64_t{spec.max_rows} + spec.max_context + spec.vocabulary);
  }

  StatusOr<std::unique_ptr<Weight>> MakeWeight(WeightSpec spec) override {
    RETURN_IF_ERROR(HostWeight::Check(spec));
    return std::make_unique<RowMajorWeight>(spec);
  }

  int KvIndex(const KvLayout& layout, KvPart part, int slot, int dim) const override {
    return ReferenceKvIndex(layout, part, slot, dim);
  }

  StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec& spec,
                                             ForwardPass forward) override {
    return MakeHostProgram(MakeReferenceOperations(spec), std::move(forward));
  }
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace reprise
