#include "tests/worker/verify/split_fault.h"

#include <algorithm>
#include <vector>

#include "kernels/host/forwarding_operations.h"

namespace reprise {
namespace {

class SplittingOperations final : public ForwardingOperations {
 public:
  SplittingOperations(Operations& real, const SplitFault& fault)
      : ForwardingOperations(real), fault_(fault) {}

  void Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) override {
    if (layer_++ != fault_.layer || x.rows < fault_.least_rows || x.rows > fault_.most_rows) {
      inner().Multiply(x, weight, out);
      return;
    }
    const std::vector<Bf16> low = ProductOfColumns(x, 0, x.columns / 2, weight);
    const std::vector<Bf16> high = ProductOfColumns(x, x.columns / 2, x.columns, weight);
    std::ranges::transform(low, high, out.data,
                           [](Bf16 a, Bf16 b) { return ToBf16(ToFloat(a) + ToFloat(b)); });
  }

 private:
  std::vector<Bf16> ProductOfColumns(Matrix<Bf16> x, int begin, int end, const Weight& weight) {
    std::vector<Bf16> masked(x.size());
    for (int row = 0; row < x.rows; ++row) {
      std::copy(x.Row(row) + begin, x.Row(row) + end, &masked[row * x.columns + begin]);
    }
    const int outputs = weight.spec().outputs;
    std::vector<Bf16> product(x.rows * outputs);
    inner().Multiply({masked.data(), x.rows, x.columns}, weight, {product.data(), x.rows, outputs});
    return product;
  }

  const SplitFault fault_;
  int layer_ = 0;
};

class SplittingBackend final : public Backend {
 public:
  SplittingBackend(std::unique_ptr<Backend> real, const SplitFault& fault)
      : real_(std::move(real)), fault_(fault) {}

  StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec& spec,
                                             ForwardPass forward) override {
    return real_->Compile(spec, [this, forward](Operations& real) {
      SplittingOperations faulty(real, fault_);
      forward(faulty);
    });
  }

  std::string arithmetic() const override { return real_->arithmetic(); }
  std::string description() const override { return real_->description(); }
  bool asynchronous() const override { return real_->asynchronous(); }
  StatusOr<int64_t> FreeBytes() const override { return real_->FreeBytes(); }
  int64_t ProgramBytes(const ProgramSpec& spec) const override { return real_->ProgramBytes(spec); }
  StatusOr<Buffer> Allocate(int64_t bytes) override { return real_->Allocate(bytes); }
  StatusOr<std::unique_ptr<Weight>> MakeWeight(WeightSpec spec) override {
    return real_->MakeWeight(std::move(spec));
  }
  Status CopyToDevice(std::span<const std::byte> host, void* device) override {
    return real_->CopyToDevice(host, device);
  }
  Status CopyToHost(const void* device, std::span<std::byte> host) override {
    return real_->CopyToHost(device, host);
  }
  StatusOr<Buffer> AllocatePinned(int64_t bytes) override { return real_->AllocatePinned(bytes); }
  StatusOr<std::unique_ptr<CopyQueue>> MakeCopyQueue(CopyDirection direction) override {
    return real_->MakeCopyQueue(direction);
  }
  int KvIndex(const KvLayout& layout, KvPart part, int slot, int dim) const override {
    return real_->KvIndex(layout, part, slot, dim);
  }

 private:
  const std::unique_ptr<Backend> real_;
  const SplitFault fault_;
};

}  // namespace

std::unique_ptr<Backend> WithSplitFault(std::unique_ptr<Backend> host, const SplitFault& fault) {
  return std::make_unique<SplittingBackend>(std::move(host), fault);
}

}  // namespace reprise
