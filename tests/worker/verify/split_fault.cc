#include "tests/worker/verify/split_fault.h"

#include <algorithm>
#include <vector>

#include "kernels/host/forwarding_operations.h"
#include "tests/support/forwarding_backend.h"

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

class SplittingBackend final : public ForwardingBackend {
 public:
  SplittingBackend(std::unique_ptr<Backend> real, const SplitFault& fault)
      : ForwardingBackend(std::move(real)), fault_(fault) {}

  StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec& spec,
                                             ForwardPass forward) override {
    return ForwardingBackend::Compile(spec, [this, forward](Operations& real) {
      SplittingOperations faulty(real, fault_);
      forward(faulty);
    });
  }

 private:
  const SplitFault fault_;
};

}  // namespace

std::unique_ptr<Backend> WithSplitFault(std::unique_ptr<Backend> host, const SplitFault& fault) {
  return std::make_unique<SplittingBackend>(std::move(host), fault);
}

}  // namespace reprise
