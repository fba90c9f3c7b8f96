#include "kernels/cuda/product/tuner.h"

#include <algorithm>
#include <array>
#include <limits>

#include "common/base/log.h"
#include "kernels/cuda/product/fill.h"

namespace reprise::cuda {
namespace {

// Up to this many rows a product is short and bound by memory, and kernels differ the most.
constexpr int kFewRows = 256;
// A later kernel must win by this factor. Earlier ones overlap better with their neighbours in a
// real step, which timing them alone does not show.
constexpr double kWinningRatio = 0.96;
// What reading a part costs the norm that follows, for comparing a kSum kernel with the others.
constexpr double kPartBytesPerSecond = 2.5e12;

Status Run(const ProductKernel& kernel, Product product) {
  product.shape.result = kernel.result;
  return kernel.launch(product);
}

std::string Describe(const ProductShape& shape) {
  return fmt::format("{} rows by {} outputs by {} inputs in {} slices", shape.rows, shape.outputs,
                     shape.inputs, shape.slices);
}

// Checks and times kernels on the products of one shape.
class Trial {
 public:
  // A hash of the result for plain inputs, and one for inputs that cancel.
  using Bits = std::array<uint64_t, 2>;

  Trial(const Gpu& gpu, std::span<const Product> products) : gpu_(gpu), products_(products) {}

  // `spare_weight` has room for the shape's weight, unless its result is kFloat.
  Status Prepare(Bf16* spare_weight) {
    ASSIGN_OR_RETURN(hashes_, gpu_.Allocate(sizeof(Bits)));
    ASSIGN_OR_RETURN(start_, gpu_.MakeEvent(/*timed=*/true));
    ASSIGN_OR_RETURN(end_, gpu_.MakeEvent(/*timed=*/true));
    RETURN_IF_ERROR(FillMirrored(const_cast<Bf16*>(products_[0].x), shape().rows, true));
    // Rounding to bf16 hides most reordered sums unless they cancel. An fp32 result hides none.
    if (shape().result == ProductResult::kFloat) return OkStatus();
    cancelling_weight_ = spare_weight;
    return FillMirrored(spare_weight, shape().outputs, false);
  }

  StatusOr<Bits> BitsOf(const ProductKernel& kernel) const {
    const Queue& queue = gpu_.queue();
    RETURN_IF_ERROR(
        ToStatus(cudaMemsetAsync(hashes_.get(), 0, sizeof(Bits), queue.stream), "clear memory"));
    uint64_t* hash = DataOf<uint64_t>(hashes_);
    Product product = products_[0];
    product.shape.result = kernel.result;
    for (const Bf16* weight : {product.weight, cancelling_weight_}) {
      if (weight == nullptr) continue;
      product.weight = weight;
      RETURN_IF_ERROR(
          ToStatus(cudaMemsetAsync(product.out, 0xFF, product.shape.result_bytes(), queue.stream),
                   "clear memory"));
      RETURN_IF_ERROR(kernel.launch(product));
      RETURN_IF_ERROR(
          ToStatus(LaunchHashResult(queue, product, shape().result == ProductResult::kSum, hash++),
                   "hash a product"));
    }
    Bits bits;
    RETURN_IF_ERROR(gpu_.Copy(hashes_.get(), bits.data(), sizeof bits));
    return bits;
  }

  StatusOr<double> SecondsOf(const ProductKernel& kernel) const {
    // Taking the layers' weights in turn keeps them out of L2, as in a real step.
    const int launches = shape().rows <= kFewRows ? 8 : 2;
    ASSIGN_OR_RETURN(const Graph graph, gpu_.Record([&]() -> Status {
      Product product = products_[0];
      for (int i = 0; i < launches; ++i) {
        product.weight = products_[i % products_.size()].weight;
        RETURN_IF_ERROR(Run(kernel, product));
      }
      return OkStatus();
    }));
    double least = std::numeric_limits<double>::infinity();
    for (int repeat = 0; repeat < 2; ++repeat) {
      cudaStream_t stream = gpu_.queue().stream;
      cudaEventRecord(start_.get(), stream);
      RETURN_IF_ERROR(ToStatus(cudaGraphLaunch(graph.get(), stream), "launch a graph"));
      cudaEventRecord(end_.get(), stream);
      RETURN_IF_ERROR(gpu_.Synchronize());
      ASSIGN_OR_RETURN(const double seconds, SecondsBetween(start_, end_));
      least = std::min(least, seconds / launches);
    }
    if (kernel.result == shape().result) return least;
    return least +
           static_cast<double>(shape().result_bytes()) * (shape().slices - 1) / kPartBytesPerSecond;
  }

 private:
  const ProductShape& shape() const { return products_[0].shape; }

  Status FillMirrored(Bf16* matrix, int rows, bool negate) const {
    const RandomTensor source = {.key = negate, .deviation = 1, .row_stride = shape().inputs};
    RETURN_IF_ERROR(ToStatus(
        LaunchRandomize(gpu_.queue(), {matrix, shape().inputs, 0, rows, source}), "make inputs"));
    return ToStatus(LaunchMirrorSlices(gpu_.queue(), shape(), matrix, rows, negate), "make inputs");
  }

  const Gpu& gpu_;
  std::span<const Product> products_;
  const Bf16* cancelling_weight_ = nullptr;
  Buffer hashes_;
  Event start_;
  Event end_;
};

StatusOr<ProductKernel> Choose(const Trial& trial, const ProductShape& shape, const Queue& queue,
                               const CublasLt* library) {
  const ProductKernel definition = DefiningKernel(queue, shape);
  ASSIGN_OR_RETURN(const Trial::Bits defined, trial.BitsOf(definition));

  std::vector<ProductKernel> exact = HopperKernels(queue, shape);
  for (const ProductKernel& kernel : exact) {
    const StatusOr<Trial::Bits> bits = trial.BitsOf(kernel);
    RETURN_IF_ERROR(WithContext(bits.status(), kernel.name + " kernel for " + Describe(shape)));
    if (*bits != defined) {
      return Internal("the {} kernel gives wrong bits for {}", kernel.name, Describe(shape));
    }
  }
  if (exact.empty()) exact.push_back(definition);
  if (library != nullptr) {
    for (ProductKernel& kernel : library->Kernels(shape, shape.rows <= kFewRows ? 6 : 2)) {
      const StatusOr<Trial::Bits> bits = trial.BitsOf(kernel);
      if (bits.ok() && *bits == defined) exact.push_back(std::move(kernel));
    }
  }

  const ProductKernel* best = nullptr;
  double best_seconds = std::numeric_limits<double>::infinity();
  std::string times;
  for (const ProductKernel& kernel : exact) {
    ASSIGN_OR_RETURN(const double seconds, trial.SecondsOf(kernel));
    times += fmt::format("{}{} {:.1f}", times.empty() ? "" : ", ", kernel.name, seconds * 1e6);
    if (seconds < best_seconds * kWinningRatio) best = &kernel, best_seconds = seconds;
  }
  LogDebug("chose a product kernel",
           {{"shape", Describe(shape)}, {"kernel", best->name}, {"microseconds", times}});
  return *best;
}

}  // namespace

Status ProductTuner::Tune(std::span<const Product> products) {
  std::map<ProductShape, std::vector<Product>> untuned;
  int64_t spare_elements = 0;
  for (const Product& product : products) {
    const ProductShape& shape = product.shape;
    if (chosen_.contains(shape)) continue;
    untuned[shape].push_back(product);
    if (shape.result != ProductResult::kFloat) {
      spare_elements = std::max(spare_elements, int64_t{shape.outputs} * shape.inputs);
    }
  }
  ASSIGN_OR_RETURN(const Buffer spare, gpu_.Allocate(spare_elements * sizeof(Bf16)));
  for (const auto& [shape, of_shape] : untuned) {
    Trial trial(gpu_, of_shape);
    RETURN_IF_ERROR(trial.Prepare(DataOf<Bf16>(spare)));
    ASSIGN_OR_RETURN(ProductKernel kernel, Choose(trial, shape, gpu_.queue(), library_.get()));
    chosen_.emplace(shape, std::move(kernel));
  }
  return OkStatus();
}

StatusOr<ProductResult> ProductTuner::Launch(const Product& product) const {
  const auto choice = chosen_.find(product.shape);
  if (choice == chosen_.end()) return Internal("no kernel for {}", Describe(product.shape));
  RETURN_IF_ERROR(Run(choice->second, product));
  return choice->second.result;
}

}  // namespace reprise::cuda
