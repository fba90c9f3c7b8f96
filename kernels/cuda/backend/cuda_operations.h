#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kernels/contract/operations.h"
#include "kernels/cuda/backend/program_context.h"
#include "kernels/cuda/backend/step_timer.h"
#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/dense/rowwise.h"

namespace reprise::cuda {

// All that the host must know of a step to launch it. The rest, kernels read from the StepView.
struct StepShape {
  int rows = 0;
  int outputs = 0;
  bool has_decode_tasks = true;
  bool has_prefill_tasks = true;
  bool has_merges = true;
  std::array<int, kMaxAttentionShapes> waves = {};  // Of the prefill tasks. 0 stands for 1.
  bool has_adapters = false;
  bool pairs_prefill_tasks = false;
};

// Puts one step's kernels on the stream. Three kinds of operation are held back until the next
// is known: a sum of slices can add itself to the residual, and a norm or a gated product
// can round its result for an FP8 product.
class CudaOperations final : public Operations {
 public:
  // `timer` may be null. If `survey` is not, nothing is launched and the products are listed there.
  CudaOperations(const ProgramContext& context, const StepShape& shape, StepTimer* timer,
                 std::vector<Product>* survey)
      : context_(context), queue_(context.queue), shape_(shape), timer_(timer), survey_(survey) {}

  // Comes after the last operation. Returns the first failure, after which nothing was launched.
  Status Finish();

  int rows() const override { return shape_.rows; }
  int outputs() const override { return shape_.outputs; }
  void Embed(const Weight& table, TokenId first_token, TokenId* token_log,
             Matrix<Bf16> out) override;
  void Scale(Matrix<Bf16> x, float factor) override;
  void AddParts(Parts parts, Matrix<Bf16> out) override;
  void CopyColumns(Matrix<Bf16> x, int first, int count, Matrix<Bf16> out, int out_first) override;
  void Normalize(Matrix<Bf16> x, const RmsNorm& norm, Matrix<Bf16> out) override;
  void AddAndNormalize(Parts parts, Matrix<Bf16> residual, const RmsNorm& norm,
                       Matrix<Bf16> out) override;
  void Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) override;
  void MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* scratch,
                     Matrix<Bf16> out) override;
  Parts MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool may_add, Bf16* out) override;
  void MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) override;
  void CapLogits(Matrix<float> logits, float cap) override;
  void SpreadLogits(Matrix<float> logits, const int32_t* sources, Matrix<float> out) override;
  void Route(Matrix<float> logits, RouterTerms terms, Matrix<ExpertChoice> choices) override;
  Parts MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> choices, const Experts& experts,
                        Parts shared, bool may_add, Bf16* out) override;
  void RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                      const KvCache& cache) override;
  void Attend(Matrix<Bf16> qkv, const KvCache& cache, float score_dim, const Bf16* sinks,
              Matrix<Bf16> out) override;
  void GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) override;
  void RecallStates(Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) override;
  void KeepStates(Matrix<Bf16> x, Bf16* states) override;
  void ApplyDeltaRule(const DeltaLayer& layer, Matrix<Bf16> out) override;
  void ScaleBySigmoid(Matrix<Bf16> gates, Gating gating, Parts x) override;
  void Exchange(Communicator& communicator, const Transfer& transfer) override;
  void JoinColumns(Matrix<float> first, Matrix<float> out) override;
  void Sample(Matrix<float> logits, int first_output, const TokenId* token_log) override;
  void StoreLatent(Matrix<Bf16> x, const LatentTransform& transform, Matrix<Bf16> query,
                   Bf16* latent_cache, Bf16* index_cache) override;
  void RotateLatentQueries(Matrix<Bf16> queries, const float* rotary_table) override;
  void MultiplyHeads(Matrix<Bf16> x, int head_stride, const Weight& weight,
                     Matrix<Bf16> out) override;
  void SelectKeys(Matrix<Bf16> queries, Matrix<float> head_weights, const Bf16* index_cache,
                  Matrix<int32_t> selection) override;
  void AttendLatent(Matrix<Bf16> absorbed, Matrix<Bf16> queries, Matrix<int32_t> selection,
                    const Bf16* latent_cache, Matrix<Bf16> out) override;

 private:
  struct HeldProduct {
    std::string name;
    Product product;
    const ProductKernel* kernel;
  };

  void AttendPrefill(const Attention& attention);

  // If the held operation makes `product`'s x and is able to round it too, arranges that.
  void RoundInHeld(Product& product, int tile_rows);
  void LaunchHeld();
  // `launch` returns a Status or a cudaError_t.
  template <typename Launcher>
  void Run(std::string_view name, const Launcher& launch);
  // Returns the number of parts written.
  int RunProduct(std::string_view name, Product product);
  // The same for a product with `weight`, and with the step's adapters where they apply to it.
  int RunAdapted(std::string_view name, const Weight& weight, Product product);

  const ProgramContext& context_;
  const Queue& queue_;
  const StepShape shape_;
  StepTimer* const timer_;
  std::vector<Product>* const survey_;
  std::optional<HeldProduct> held_product_;
  std::optional<Normalization> held_norm_;
  bool gathered_ = false;  // From GatherOutputs on, the rows of a matrix are the outputs.
  Status status_;
};

}  // namespace reprise::cuda
