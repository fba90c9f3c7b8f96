#include "kernels/cuda/ops/dense/kernel_choice.h"

#include "kernels/cuda/ops/dense/fp8_product.h"
#include "kernels/cuda/ops/dense/weight_layout.h"
#include "kernels/cuda/runtime/gpu.h"

namespace reprise::cuda {
namespace {

constexpr int kMostNarrowRows = 384;
constexpr int kLeastWideRows = 96;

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

ProductKernel BindFp8(std::string name, const Queue& queue, const ProductShape& shape,
                      Fp8Tile tile) {
  ProductKernel kernel =
      Bind(std::move(name), Unsummed(shape.result), queue, LaunchFp8Product, tile);
  kernel.fp8_tile_rows = Fp8TileRows({.shape = shape}, tile);
  return kernel;
}

ProductKernel BindWideFp8(std::string name, const Queue& queue, const ProductShape& shape,
                          ProductResult result) {
  ProductKernel kernel = Bind(std::move(name), result, queue, LaunchWideFp8Product);
  kernel.fp8_tile_rows = kFp8TileRows;
  kernel.may_round_out = MayRoundOut(shape);
  return kernel;
}

std::vector<ProductKernel> Fp8Kernels(const Queue& queue, const ProductShape& shape) {
  std::vector<ProductKernel> kernels;
  if (shape.rows <= kMostNarrowRows)
    kernels.push_back(BindFp8("fp8 64", queue, shape, Fp8Tile::k64));
  if (shape.rows < kLeastWideRows) return kernels;
  if (shape.scales_by_tile) {
    if (shape.result == ProductResult::kSum) {
      kernels.push_back(BindWideFp8("fp8 wide summed", queue, shape, shape.result));
    }
    kernels.push_back(BindWideFp8("fp8 wide", queue, shape, Unsummed(shape.result)));
  } else {
    kernels.push_back(BindFp8("fp8 256", queue, shape, Fp8Tile::k256));
  }
  return kernels;
}

// The likeliest to win come first.
std::vector<ProductKernel> NarrowKernels(const Queue& queue, const ProductShape& shape) {
  const bool many_rows = shape.rows >= kLeastClusterRows;
  std::vector<int> groups = {many_rows ? 2 : 1, many_rows ? 1 : 2};
  if (shape.format == WeightFormat::kMxfp4) groups = {kMxfp4Warpgroups};
  std::vector<ProductKernel> kernels;
  for (const int warpgroups : groups) {
    for (const int cluster : {4, 2, 1}) {
      const int outputs = cluster * warpgroups * kWeightTile;
      if (shape.head_outputs % outputs != 0) continue;
      // With so many rows, clusters of four win when timed alone but lose in a step.
      if (shape.rows > 192 && cluster > 2) continue;
      if (cluster > 1 && (!many_rows || shape.outputs % outputs != 0)) continue;
      kernels.push_back(Bind(fmt::format("narrow {} x {}", cluster, outputs / cluster),
                             Unsummed(shape.result), queue, LaunchNarrowProduct, warpgroups,
                             cluster));
    }
  }
  return kernels;
}

}  // namespace

ProductKernel DefiningKernel(const Queue& queue, const ProductShape& shape) {
  if (shape.fp8_inputs) return BindFp8("fp8 128", queue, shape, Fp8Tile::k128);
  return Bind("sm80", Unsummed(shape.result), queue, LaunchSm80Product);
}

std::vector<ProductKernel> HopperKernels(const Queue& queue, const ProductShape& shape) {
  std::vector<ProductKernel> kernels;
  if (!queue.hopper || shape.inputs == 0) return kernels;
  if (shape.fp8_inputs) return Fp8Kernels(queue, shape);
  const bool wide = shape.result != ProductResult::kFloat &&
                    shape.head_outputs % kWideOutputs == 0 && !shape.shares_gpu;
  const bool quantised = shape.format != WeightFormat::kBf16;
  if (shape.rows <= kMostNarrowRows || !wide) kernels = NarrowKernels(queue, shape);
  if (shape.rows >= kLeastWideRows && wide && !quantised) {
    kernels.push_back(Bind("wide paired", shape.result, queue, LaunchWideProduct, true));
    kernels.push_back(Bind("wide", shape.result, queue, LaunchWideProduct, false));
  }
  return kernels;
}

}  // namespace reprise::cuda
