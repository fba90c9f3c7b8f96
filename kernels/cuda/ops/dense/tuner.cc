#include "kernels/cuda/ops/dense/tuner.h"

#include <algorithm>
#include <array>
#include <limits>

#include "common/base/log.h"
#include "kernels/cuda/ops/dense/fill.h"

namespace reprise::cuda {
namespace {

// Up to this many rows a product is short and bound by memory, and kernels differ the most.
constexpr int kFewRows = 256;
// A later kernel must win by this factor. Earlier ones overlap better with their neighbours in a
// real step, which timing them alone does not show.
constexpr double kWinningRatio = 0.96;
// What a real step loses around a cuBLASLt kernel, which overlaps neither neighbour.
constexpr double kLibraryGapSeconds = 3e-6;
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

// Rounding to bf16 hides most reordered sums unless they cancel. An fp32 result hides none, and
// only ordinary products are offered to cuBLASLt, whose order is unknown.
bool NeedsCancelling(const ProductShape& shape) {
  return shape.ordinary() && shape.result != ProductResult::kFloat;
}

// With many rows, a quantised weight may be widened once and multiplied as bf16.
bool MayWiden(const ProductShape& shape) {
  return shape.format != WeightFormat::kBf16 && !shape.fp8_inputs && shape.rows >= kFewRows &&
         shape.inputs > 0;
}

Product Widened(Product product, const Bf16* widened_weight) {
  product.shape.format = WeightFormat::kBf16;
  product.weight = widened_weight;
  product.weight_is_new = true;
  return product;
}

// Checks and times kernels on the products of one shape.
class Trial {
 public:
  // A hash of the result for plain inputs, and one for inputs that cancel.
  using Bits = std::array<uint64_t, 2>;

  Trial(const Gpu& gpu, std::span<const Product> products) : gpu_(gpu), products_(products) {}

  // `spare_weight` has room for the shape's weight, if it NeedsCancelling.
  Status Prepare(Bf16* spare_weight) {
    ASSIGN_OR_RETURN(hashes_, gpu_.Allocate(sizeof(Bits)));
    ASSIGN_OR_RETURN(start_, gpu_.MakeEvent(/*timed=*/true));
    ASSIGN_OR_RETURN(end_, gpu_.MakeEvent(/*timed=*/true));
    auto* x = const_cast<Bf16*>(products_[0].x);
    RETURN_IF_ERROR(Fill(x, shape().rows, shape().x_columns, /*key=*/1));
    if (!NeedsCancelling(shape())) return OkStatus();
    cancelling_weight_ = spare_weight;
    RETURN_IF_ERROR(Fill(spare_weight, shape().outputs, shape().inputs, /*key=*/2));
    RETURN_IF_ERROR(Mirror(x, shape().rows, /*negate=*/true));
    return Mirror(spare_weight, shape().outputs, /*negate=*/false);
  }

  StatusOr<Bits> BitsOf(const ProductKernel& kernel) const {
    const Queue& queue = gpu_.queue();
    RETURN_IF_ERROR(
        ToStatus(cudaMemsetAsync(hashes_.get(), 0, sizeof(Bits), queue.stream), "clear memory"));
    uint64_t* hash = DataOf<uint64_t>(hashes_);
    Product product = products_[0];
    product.shape.result = kernel.result;
    for (const void* weight : {product.weight, cancelling_weight_}) {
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

  Status Fill(Bf16* matrix, int rows, int columns, uint64_t key) const {
    const WeightRows target = {matrix, {.outputs = rows, .inputs = columns}, 0, rows};
    return ToStatus(
        LaunchRandomize(gpu_.queue(), target, {.key = key, .deviation = 1, .row_stride = columns}),
        "make inputs");
  }

  Status Mirror(Bf16* matrix, int rows, bool negate) const {
    return ToStatus(LaunchMirrorSlices(gpu_.queue(), shape(), matrix, rows, negate), "make inputs");
  }

  const Gpu& gpu_;
  std::span<const Product> products_;
  const void* cancelling_weight_ = nullptr;
  Buffer hashes_;
  Event start_;
  Event end_;
};

// `exact` are our own kernels to try beside the definition.
StatusOr<ProductKernel> Choose(const Trial& trial, const ProductShape& shape, const Queue& queue,
                               const CublasLt* library, std::vector<ProductKernel> exact) {
  const ProductKernel definition = DefiningKernel(queue, shape);
  ASSIGN_OR_RETURN(const Trial::Bits defined, trial.BitsOf(definition));

  for (const ProductKernel& kernel : exact) {
    const StatusOr<Trial::Bits> bits = trial.BitsOf(kernel);
    RETURN_IF_ERROR(WithContext(bits.status(), kernel.name + " kernel for " + Describe(shape)));
    if (*bits != defined) {
      return Internal("the {} kernel gives wrong bits for {}", kernel.name, Describe(shape));
    }
  }
  if (exact.empty() || shape.format != WeightFormat::kBf16) exact.push_back(definition);
  const size_t own_count = exact.size();
  if (library != nullptr && !shape.shares_gpu) {
    for (ProductKernel& kernel : library->Kernels(shape, shape.rows <= kFewRows ? 6 : 2)) {
      const StatusOr<Trial::Bits> bits = trial.BitsOf(kernel);
      if (bits.ok() && *bits == defined) exact.push_back(std::move(kernel));
    }
  }

  const ProductKernel* best = nullptr;
  double best_seconds = std::numeric_limits<double>::infinity();
  std::string times;
  for (size_t index = 0; const ProductKernel& kernel : exact) {
    ASSIGN_OR_RETURN(double seconds, trial.SecondsOf(kernel));
    if (index++ >= own_count) seconds += kLibraryGapSeconds;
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
  int64_t widened_elements = 0;
  for (const Product& product : products) {
    const ProductShape& shape = product.shape;
    if (chosen_.contains(shape)) continue;
    untuned[shape].push_back(product);
    const int64_t elements = int64_t{shape.outputs} * shape.inputs;
    if (MayWiden(shape)) widened_elements = std::max(widened_elements, elements);
    if (MayWiden(shape) || NeedsCancelling(shape))
      spare_elements = std::max(spare_elements, elements);
  }
  if (widened_elements > widened_elements_) {
    ASSIGN_OR_RETURN(Buffer larger, gpu_.Allocate(widened_elements * sizeof(Bf16)));
    widened_.push_back(std::move(larger));
    widened_elements_ = widened_elements;
  }
  ASSIGN_OR_RETURN(const Buffer spare, gpu_.Allocate(spare_elements * sizeof(Bf16)));
  for (const auto& [shape, of_shape] : untuned) {
    RETURN_IF_ERROR(TuneShape(of_shape, DataOf<Bf16>(spare)));
  }
  return OkStatus();
}

Status ProductTuner::TuneShape(std::span<const Product> products, Bf16* spare_weight) {
  const ProductShape& shape = products[0].shape;
  if (chosen_.contains(shape)) return OkStatus();
  const Queue& queue = gpu_.queue();
  std::vector<ProductKernel> own = HopperKernels(queue, shape);
  if (MayWiden(shape)) {
    Bf16* widened = DataOf<Bf16>(widened_.back());
    const auto widen = [queue, widened](const Product& product) {
      return ToStatus(LaunchWiden(queue, product, widened), "widen a weight");
    };
    const Product twin = Widened(products[0], widened);
    RETURN_IF_ERROR(widen(products[0]));
    RETURN_IF_ERROR(TuneShape({&twin, 1}, spare_weight));
    const ProductKernel& then = chosen_.at(twin.shape);
    own.push_back({"widened " + then.name, then.result, [=](const Product& product) {
                     RETURN_IF_ERROR(widen(product));
                     return then.launch(Widened(product, widened));
                   }});
  }
  Trial trial(gpu_, products);
  RETURN_IF_ERROR(trial.Prepare(spare_weight));
  ASSIGN_OR_RETURN(ProductKernel kernel,
                   Choose(trial, shape, queue, library_.get(), std::move(own)));
  chosen_.emplace(shape, std::move(kernel));
  return OkStatus();
}

StatusOr<const ProductKernel*> ProductTuner::Chosen(const ProductShape& shape) const {
  const auto choice = chosen_.find(shape);
  if (choice == chosen_.end()) return Internal("no kernel for {}", Describe(shape));
  return &choice->second;
}

}  // namespace reprise::cuda
