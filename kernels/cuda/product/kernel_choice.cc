#include "kernels/cuda/product/kernel_choice.h"

#include "kernels/cuda/gpu.h"

namespace reprise::cuda {
namespace {

constexpr int kMostNarrowRows = 512;
constexpr int kLeastWideRows = 96;
// Two blocks of this size, with their barriers, fit on one multiprocessor.
constexpr int kHalfOfSharedBytes = 111 << 10;

ProductResult Unsummed(ProductResult result) {
  return result == ProductResult::kSum ? ProductResult::kParts : result;
}

template <typename... Args>
ProductKernel Bind(std::string name, ProductResult result, const Queue& queue,
                   cudaError_t (*launch)(const Queue&, const Product&, Args...), Args... args) {
  return {std::move(name), result, [=](const Product& product) {
            return ToStatus(launch(queue, product, args...), "launch a product");
          }};
}

}  // namespace

ProductKernel DefiningKernel(const Queue& queue, const ProductShape& shape) {
  return Bind("sm80", Unsummed(shape.result), queue, LaunchSm80Product);
}

std::vector<ProductKernel> HopperKernels(const Queue& queue, const ProductShape& shape) {
  std::vector<ProductKernel> kernels;
  if (!queue.hopper || shape.inputs == 0) return kernels;
  if (shape.rows <= kMostNarrowRows) {
    for (const int shared_bytes : {kHalfOfSharedBytes, 2 * kHalfOfSharedBytes}) {
      for (const int warpgroups : {1, 2}) {
        kernels.push_back(Bind(fmt::format("narrow {}x64 {}K", warpgroups, shared_bytes >> 10),
                               Unsummed(shape.result), queue, LaunchNarrowProduct,
                               NarrowTiling{warpgroups, shared_bytes}));
      }
    }
  }
  if (shape.rows >= kLeastWideRows && shape.result != ProductResult::kFloat) {
    kernels.push_back(Bind("wide paired", shape.result, queue, LaunchWideProduct, true));
    kernels.push_back(Bind("wide", shape.result, queue, LaunchWideProduct, false));
  }
  return kernels;
}

}  // namespace reprise::cuda
