#include "kernels/cuda/cuda_operations.h"

#include <cmath>

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/cuda_weight.h"
#include "kernels/cuda/rowwise.h"
#include "kernels/cuda/sampler.h"

namespace reprise::cuda {

template <typename Launcher>
void CudaOperations::Run(std::string_view name, const Launcher& launch) {
  if (survey_ != nullptr || !status_.ok()) return;
  if (timer_ != nullptr) status_.Update(timer_->Begin(std::string(name)));
  if constexpr (std::is_same_v<decltype(launch()), cudaError_t>) {
    status_.Update(WithContext(ToStatus(launch(), "launch a kernel"), name));
  } else {
    status_.Update(WithContext(launch(), name));
  }
  if (timer_ != nullptr) status_.Update(timer_->End());
}

int CudaOperations::RunProduct(std::string_view name, ProductResult result, Matrix<Bf16> x,
                               const Weight& weight, void* out, Bf16* scratch) {
  const CudaWeight& on_device = CudaWeight::Of(weight);
  Product product = {on_device.ShapeOf(result, x.rows), x.data, on_device.data(), out, scratch};
  if (product.shape.slices == 1 && result == ProductResult::kSum) {
    product.shape.result = ProductResult::kParts;
  }
  if (product.shape.result_bytes() == 0) return product.shape.result_parts();
  if (survey_ != nullptr) survey_->push_back(product);
  Run(fmt::format("{} {}x{}", name, product.shape.outputs, product.shape.inputs), [&]() -> Status {
    ASSIGN_OR_RETURN(product.shape.result, context_.products->Launch(product));
    return OkStatus();
  });
  return product.shape.result_parts();
}

void CudaOperations::Embed(const Weight& table, TokenId first_token, TokenId* token_log,
                           Matrix<Bf16> out) {
  Run("Embed", [&] {
    const Matrix<const Bf16> rows = {CudaWeight::Of(table).data(), table.spec().outputs,
                                     table.spec().inputs};
    return LaunchEmbed(queue_, {context_.step, context_.picks, rows, first_token, token_log,
                                context_.spec.kv.page_tokens, out});
  });
}

void CudaOperations::Normalize(Matrix<Bf16> x, const RmsNorm& norm, Matrix<Bf16> out) {
  AddAndNormalize({.count = 0}, x, norm, out);
}

void CudaOperations::AddAndNormalize(Parts parts, Matrix<Bf16> residual, const RmsNorm& norm,
                                     Matrix<Bf16> out) {
  if (residual.columns > kMaxNormColumns) {
    status_.Update(Unimplemented("the CUDA backend normalises rows of up to {} values, not {}",
                                 kMaxNormColumns, residual.columns));
  }
  Run("Normalize", [&] { return LaunchAddAndNormalize(queue_, parts, residual, norm, out); });
}

void CudaOperations::Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) {
  RunProduct("Multiply", ProductResult::kParts, x, weight, out.data);
}

void CudaOperations::MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* scratch,
                                   Matrix<Bf16> out) {
  RunProduct("MultiplyGated", ProductResult::kGated, x, weight, out.data, scratch);
}

Parts CudaOperations::MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool may_add,
                                     Bf16* out) {
  const ProductResult result = may_add ? ProductResult::kSum : ProductResult::kParts;
  return {{out, x.rows, weight.spec().outputs},
          RunProduct("MultiplySliced", result, x, weight, out)};
}

void CudaOperations::MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) {
  RunProduct("MultiplyLogits", ProductResult::kFloat, x, weight, out.data);
}

void CudaOperations::Route(Matrix<float> /*logits*/, const float* /*bias*/,
                           Matrix<ExpertChoice> /*choices*/) {
  status_.Update(Unimplemented("the CUDA backend lacks routing"));
}

Parts CudaOperations::MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> /*choices*/,
                                      const Experts& /*experts*/, Parts /*shared*/,
                                      bool /*may_add*/, Bf16* out) {
  status_.Update(Unimplemented("the CUDA backend lacks experts"));
  return {{out, x.rows, x.columns}};
}

void CudaOperations::RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                                    Bf16* layer_cache) {
  if (qkv.columns == 0) return;
  Run("RotateAndStore", [&] {
    return LaunchRotateAndStore(queue_,
                                {context_.step, context_.spec.kv, transform, qkv, layer_cache});
  });
}

void CudaOperations::Attend(Matrix<Bf16> qkv, const Bf16* layer_cache, Matrix<Bf16> out) {
  if (qkv.columns == 0) return;
  const KvLayout& kv = context_.spec.kv;
  const Attention attention = {
      .step = context_.step,
      .kv = kv,
      .log2_scale = kLog2OfE / std::sqrt(static_cast<float>(kv.attention.head_dim)),
      .rows = qkv.rows,
      .qkv = qkv.data,
      .cache = layer_cache,
      .out = out.data,
      .partials = context_.partials};
  if (shape_.has_prefill_tasks) {
    Run("Attend prefill", [&] {
      return queue_.hopper ? LaunchSm90PrefillAttention(queue_, attention)
                           : LaunchSm80PrefillAttention(queue_, attention);
    });
  }
  if (shape_.has_decode_tasks) {
    Run("Attend decode", [&] { return LaunchDecodeAttention(queue_, attention); });
  }
  if (shape_.has_merges) Run("Attend merge", [&] { return LaunchSpanMerge(queue_, attention); });
}

void CudaOperations::GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) {
  Run("GatherOutputs", [&] { return LaunchGatherOutputs(queue_, context_.step, x, out); });
}

void CudaOperations::Exchange(Communicator& communicator, const Transfer& transfer) {
  Run("Exchange", [&] {
    communicator.Run(transfer);
    return OkStatus();
  });
}

void CudaOperations::JoinColumns(Matrix<float> first, Matrix<float> out) {
  Run("JoinColumns", [&] { return LaunchJoinColumns(queue_, first, out); });
}

void CudaOperations::Sample(Matrix<float> logits, const TokenId* token_log) {
  Run("Sample", [&] {
    return LaunchSampler(queue_, {context_.step, logits, context_.spec.vocabulary, token_log,
                                  context_.spec.kv.page_tokens, context_.scores, context_.picks});
  });
}

void CudaOperations::StoreLatent(Matrix<Bf16> /*x*/, const LatentTransform& /*transform*/,
                                 Matrix<Bf16> /*query*/, Bf16* /*latent_cache*/,
                                 Bf16* /*index_cache*/) {
  status_.Update(Unimplemented("the CUDA backend lacks latent attention"));
}

void CudaOperations::RotateLatentQueries(Matrix<Bf16> /*queries*/, const float* /*rotary_table*/) {
  status_.Update(Unimplemented("the CUDA backend lacks latent attention"));
}

void CudaOperations::MultiplyHeads(Matrix<Bf16> /*x*/, int /*head_stride*/,
                                   const Weight& /*weight*/, Matrix<Bf16> /*out*/) {
  status_.Update(Unimplemented("the CUDA backend lacks latent attention"));
}

void CudaOperations::SelectKeys(Matrix<Bf16> /*queries*/, Matrix<float> /*head_weights*/,
                                const Bf16* /*index_cache*/, Matrix<int32_t> /*selection*/) {
  status_.Update(Unimplemented("the CUDA backend lacks latent attention"));
}

void CudaOperations::AttendLatent(Matrix<Bf16> /*absorbed*/, Matrix<Bf16> /*queries*/,
                                  Matrix<int32_t> /*selection*/, const Bf16* /*latent_cache*/,
                                  Matrix<Bf16> /*out*/) {
  status_.Update(Unimplemented("the CUDA backend lacks latent attention"));
}

}  // namespace reprise::cuda
