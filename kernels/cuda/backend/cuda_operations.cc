#include "kernels/cuda/backend/cuda_operations.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cuda/backend/cuda_weight.h"
#include "kernels/cuda/ops/adapters/adapters.h"
#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/sampling/sampler.h"

namespace reprise::cuda {
namespace {

Product ProductOf(ProductResult result, Matrix<Bf16> x, const Weight& weight, void* out) {
  const CudaWeight& on_device = CudaWeight::Of(weight);
  return {on_device.ShapeOf(result, x.rows), x.data, on_device.data(), out};
}

float Log2Scale(float score_dim) { return kLog2OfE / std::sqrt(score_dim); }

}  // namespace

template <typename Launcher>
void CudaOperations::Run(std::string_view name, const Launcher& launch) {
  LaunchHeld();
  if (survey_ != nullptr || !status_.ok()) return;
  if (timer_ != nullptr) status_.Update(timer_->Begin(std::string(name)));
  if constexpr (std::is_same_v<decltype(launch()), cudaError_t>) {
    status_.Update(WithContext(ToStatus(launch(), "launch a kernel"), name));
  } else {
    status_.Update(WithContext(launch(), name));
  }
  if (timer_ != nullptr) status_.Update(timer_->End());
}

int CudaOperations::RunProduct(std::string_view name, Product product) {
  if (product.shape.result_bytes() == 0) return product.shape.result_parts();
  product.fp8_x = context_.fp8_x;
  product.fp8_sums = context_.fp8_sums;
  if (survey_ != nullptr) survey_->push_back(product);
  if (survey_ != nullptr || !status_.ok()) return product.shape.result_parts();
  const StatusOr<const ProductKernel*> chosen = context_.products->Chosen(product.shape);
  status_ = chosen.status();
  if (!status_.ok()) return product.shape.result_parts();
  const ProductKernel& kernel = **chosen;
  const ProductShape& shape = product.shape;
  product.shape.result = kernel.result;
  if (kernel.fp8_tile_rows > 0) RoundInHeld(product, kernel.fp8_tile_rows);
  LaunchHeld();
  held_product_ = {fmt::format("{} {}x{}", name, shape.outputs, shape.inputs), product, &kernel};
  if (shape.result != ProductResult::kSum && !kernel.may_round_out) LaunchHeld();
  return shape.result_parts();
}

void CudaOperations::RoundInHeld(Product& product, int tile_rows) {
  const auto is_x = [&](const void* data, int rows, int columns) {
    return data == product.x && rows == product.shape.rows && columns == product.shape.inputs;
  };
  if (held_norm_ && held_norm_->MayRound() &&
      is_x(held_norm_->out, held_norm_->residual.rows, held_norm_->residual.columns)) {
    held_norm_->fp8_out = product.fp8_x;
    held_norm_->fp8_tile_rows = tile_rows;
    product.x_is_rounded = true;
  } else if (held_product_ && held_product_->kernel->may_round_out &&
             held_product_->kernel->fp8_tile_rows == tile_rows) {
    Product& gated = held_product_->product;
    if (!is_x(gated.out, gated.shape.rows, gated.shape.result_columns())) return;
    gated.rounds_out = true;
    product.fp8_x = static_cast<std::byte*>(gated.out);
    product.x_is_rounded = true;
  }
}

void CudaOperations::LaunchHeld() {
  if (const std::optional<HeldProduct> held = std::exchange(held_product_, {})) {
    Run(held->name, [&] { return held->kernel->launch(held->product); });
  }
  if (const std::optional<Normalization> norm = std::exchange(held_norm_, {})) {
    Run("Normalize", [&] { return LaunchAddAndNormalize(queue_, *norm); });
  }
}

Status CudaOperations::Finish() {
  LaunchHeld();
  return status_;
}

int CudaOperations::RunAdapted(std::string_view name, const Weight& weight, Product product) {
  const AdaptedBlocks& blocks = weight.spec().adapted;
  if (!shape_.has_adapters || blocks.count == 0) return RunProduct(name, product);
  if (std::ranges::any_of(blocks.ends, [](int end) { return end % kGateRun != 0; })) {
    status_.Update(Unimplemented("the CUDA backend adapts outputs in multiples of {}", kGateRun));
  }
  if (product.shape.result == ProductResult::kSum) product.shape.result = ProductResult::kParts;
  const StepView* step = context_.step();
  const AdaptedProduct adapted = {gathered_ ? &step->adapted_outputs : &step->adapted_rows,
                                  context_.spec.adapters,
                                  blocks,
                                  product,
                                  context_.shrunk,
                                  context_.shrink_progress};
  if (product.shape.result == ProductResult::kGated) {
    product.shape.result = ProductResult::kParts;
    product.out = product.scratch;
  }
  const std::string size = fmt::format("{}x{}", product.shape.outputs, product.shape.inputs);
  const bool beside = product.shape.shares_gpu = product.shape.MayShareGpu();
  if (!beside) Run("Shrink " + size, [&] { return LaunchShrink(queue_, adapted); });
  const int parts = RunProduct(name, product);
  Run((beside ? "ShrinkAndExpand " : "Expand ") + size,
      [&] { return (beside ? LaunchShrinkAndExpand : LaunchExpand)(queue_, adapted); });
  return parts;
}

void CudaOperations::Embed(const Weight& table, TokenId first_token, TokenId* token_log,
                           Matrix<Bf16> out) {
  Run("Embed", [&] {
    const Matrix<const Bf16> rows = {static_cast<const Bf16*>(CudaWeight::Of(table).data()),
                                     table.spec().outputs, table.spec().inputs};
    return LaunchEmbed(queue_, {context_.step(), context_.picks, rows, first_token, token_log,
                                context_.spec.page_tokens, context_.spec.vocabulary, out});
  });
}

void CudaOperations::Scale(Matrix<Bf16> x, float factor) {
  Run("Scale", [&] { return LaunchScale(queue_, x, factor); });
}

void CudaOperations::AddParts(Parts parts, Matrix<Bf16> out) {
  Run("AddParts", [&] { return LaunchAddParts(queue_, parts, out); });
}

void CudaOperations::CopyColumns(Matrix<Bf16> x, int first, int count, Matrix<Bf16> out,
                                 int out_first) {
  x.data += first;
  out.data += out_first;
  Run("CopyColumns", [&] { return LaunchCopyColumns(queue_, x, count, out); });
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
  Product* const sum = held_product_ ? &held_product_->product : nullptr;
  if (sum != nullptr && sum->shape.result == ProductResult::kSum && sum->out == parts.first.data &&
      sum->shape.rows == residual.rows && parts.bias == nullptr) {
    sum->out = residual.data;
    sum->adds_to_out = true;
    parts.count = 0;
  }
  LaunchHeld();
  // With fewer rows there is little to write back, and with more it has left L2 already.
  parts.disposable &= residual.rows >= 64 && residual.rows <= 512;
  held_norm_ = {parts, residual, norm, out.data};
}

void CudaOperations::Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) {
  RunAdapted("Multiply", weight, ProductOf(ProductResult::kParts, x, weight, out.data));
}

void CudaOperations::MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* scratch,
                                   Matrix<Bf16> out) {
  Product product = ProductOf(ProductResult::kGated, x, weight, out.data);
  product.scratch = scratch;
  RunAdapted("MultiplyGated", weight, product);
}

Parts CudaOperations::MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool may_add,
                                     Bf16* out) {
  const bool add = may_add && weight.spec().slice_ends.size() > 1;
  const ProductResult result = add ? ProductResult::kSum : ProductResult::kParts;
  return {{out, x.rows, weight.spec().outputs},
          RunAdapted("MultiplySliced", weight, ProductOf(result, x, weight, out))};
}

void CudaOperations::MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) {
  RunProduct("MultiplyLogits", ProductOf(ProductResult::kFloat, x, weight, out.data));
}

void CudaOperations::CapLogits(Matrix<float> logits, float cap) {
  Run("CapLogits", [&] { return LaunchCapLogits(queue_, logits, cap); });
}

void CudaOperations::SpreadLogits(Matrix<float> logits, const int32_t* sources, Matrix<float> out) {
  Run("SpreadLogits", [&] { return LaunchSpreadLogits(queue_, logits, sources, out); });
}

void CudaOperations::Route(Matrix<float> logits, RouterTerms terms, Matrix<ExpertChoice> choices) {
  Run("Route", [&] {
    return LaunchRoute(queue_,
                       {context_.spec.shapes.experts->routing, logits, terms, choices.data});
  });
}

Parts CudaOperations::MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> choices,
                                      const Experts& experts, Parts shared, bool may_add,
                                      Bf16* out) {
  const ExpertShape& shape = *context_.spec.shapes.experts;
  const ExpertScratch& scratch = context_.experts;
  const bool fp8_inputs =
      experts.down->spec().fp8_inputs ||
      (experts.gate_and_up != nullptr && experts.gate_and_up->spec().fp8_inputs);
  const SlotShape slots(queue_, shape, x.rows, fp8_inputs);
  const StepView* step = context_.step();
  const int* real_rows = gathered_ ? &step->outputs.size : &step->rows.size;
  ExpertTraffic traffic = {shape.routing, shape.ffn, slots,        scratch,
                           real_rows,     x,         choices.data, experts.down_bias};
  const auto product_of = [&](ProductResult result, Bf16* in, const Weight& weight, Bf16* to) {
    Product product = ProductOf(result, {in, slots.most_slots, weight.spec().inputs}, weight, to);
    product.fp8_x = context_.fp8_x;
    product.expert_tiles = {scratch.tiles, scratch.tile_count, slots.most_tiles, slots.tile_rows,
                            scratch.tiles_drawn};
    product.out_stays_in_l2 = slots.stay_in_l2;
    return product;
  };
  Product down = product_of(ProductResult::kParts, scratch.gated, *experts.down, scratch.rows);
  std::optional<Product> gated;
  if (experts.gate_and_up != nullptr) {
    gated = product_of(ProductResult::kGated, scratch.rows, *experts.gate_and_up, scratch.gated);
    gated->gate_bias = experts.gate_and_up_bias;
    if (shared.count == 0) traffic.early_weights = EarlyWeights(queue_, *gated);
    // Only a narrow product reads the list early. The gated one is then narrow too, and allows the
    // next kernel only after waiting for the dispatch.
    down.expert_tiles.settled = !fp8_inputs;
  }

  Run("Experts dispatch", [&] { return LaunchDispatch(queue_, traffic); });
  if (gated) Run("Experts gated", [&] { return LaunchRoutedProduct(queue_, *gated); });
  Run("Experts down", [&] { return LaunchRoutedProduct(queue_, down); });
  // Adding here saves traffic, but with few rows the slices are better worked on side by side.
  constexpr int kFewRows = 128;
  const bool add = may_add && x.rows > kFewRows;
  Run("Experts combine",
      [&] { return LaunchCombine(queue_, traffic, shared, shape.slices, add, out); });
  return {{out, x.rows, x.columns}, add ? 1 : shape.slices};
}

void CudaOperations::RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                                    const KvCache& cache) {
  Run("RotateAndStore", [&] {
    return LaunchRotateAndStore(
        queue_, {context_.step(), cache.layout, transform, qkv, cache.blocks, cache.table});
  });
}

void CudaOperations::Attend(Matrix<Bf16> qkv, const KvCache& cache, float score_dim,
                            const Bf16* sinks, Matrix<Bf16> out) {
  const std::vector<AttentionShape>& shapes = context_.spec.shapes.attention;
  const int shape = std::ranges::find(shapes, cache.layout.attention) - shapes.begin();
  REPRISE_CHECK(shape < std::ssize(shapes));
  const Attention attention = {
      .step = context_.step(),
      .shape = shape,
      .kv = cache.layout,
      .log2_scale = Log2Scale(score_dim),
      .rows = qkv.rows,
      .qkv = qkv.data,
      .sinks = sinks,
      .cache = cache.blocks,
      .table = cache.table,
      .out = out.data,
      .partials = context_.partials,
      .merged = context_.merged,
      .jobs_taken = context_.jobs_taken,
      .side_by_side = queue_.hopper && shape_.has_prefill_tasks && shape_.has_decode_tasks,
      .paired = queue_.hopper && shape_.pairs_prefill_tasks};
  if (shape_.has_prefill_tasks && cache.layout.attention.format == KvFormat::kFp8) {
    const KvLayout layout = WidenedLayout(context_.spec, cache.layout.attention);
    for (int wave = 0; wave < std::max(shape_.waves[shape], 1); ++wave) {
      Run("Attend widen",
          [&] { return LaunchWidening(queue_, attention, wave, layout, context_.widened); });
      AttendPrefill(attention.OfWave(wave, layout, context_.widened));
    }
  } else if (shape_.has_prefill_tasks) {
    AttendPrefill(attention);
  }
  if (shape_.has_decode_tasks) {
    Run("Attend decode", [&] { return LaunchDecodeAttention(queue_, attention); });
  }
  if (shape_.has_merges) Run("Attend merge", [&] { return LaunchSpanMerge(queue_, attention); });
}

void CudaOperations::AttendPrefill(const Attention& attention) {
  Run("Attend prefill", [&] {
    return queue_.hopper ? LaunchSm90PrefillAttention(queue_, attention)
                         : LaunchSm80PrefillAttention(queue_, attention);
  });
}

void CudaOperations::GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) {
  gathered_ = true;
  Run("GatherOutputs", [&] { return LaunchGatherOutputs(queue_, context_.step(), x, out); });
}

void CudaOperations::RecallStates(Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) {
  Run("RecallStates", [&] {
    return LaunchRecallStates(queue_, context_.step(),
                              {context_.spec.page_tokens, context_.spec.pages}, x, states, out);
  });
}

void CudaOperations::KeepStates(Matrix<Bf16> x, Bf16* states) {
  Run("KeepStates", [&] {
    return LaunchKeepStates(queue_, context_.step(),
                            {context_.spec.page_tokens, context_.spec.pages}, x, states);
  });
}

void CudaOperations::ApplyDeltaRule(const DeltaLayer& layer, Matrix<Bf16> out) {
  const DeltaStep delta = {context_.step(), std::min(out.rows, context_.spec.max_sequences), layer,
                           context_.delta, out};
  Run("Delta prepare", [&] { return LaunchPrepareDeltaBlocks(queue_, delta); });
  Run("Delta scan", [&] { return LaunchScanDeltaBlocks(queue_, delta); });
}

void CudaOperations::ScaleBySigmoid(Matrix<Bf16> gates, Gating gating, Parts x) {
  Run("ScaleBySigmoid", [&] { return LaunchScaleBySigmoid(queue_, gates, gating, x); });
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

void CudaOperations::Sample(Matrix<float> logits, int first_output, const TokenId* token_log) {
  Run("Sample", [&] {
    return LaunchSampler(
        queue_, {context_.step(), logits, first_output, context_.spec.vocabulary, token_log,
                 context_.spec.page_tokens, context_.scores, context_.picks});
  });
  if (first_output > 0 || context_.spec.pick_log == nullptr) return;
  Run("LogPicks", [&] {
    return LaunchLogPicks(queue_, context_.step(), context_.picks, context_.spec.pick_log,
                          context_.spec.page_tokens);
  });
}

void CudaOperations::StoreLatent(Matrix<Bf16> x, const LatentTransform& transform,
                                 Matrix<Bf16> query, Bf16* latent_cache, Bf16* index_cache) {
  Run("StoreLatent", [&] {
    return LaunchStoreLatent(queue_, context_.latent,
                             {x, transform, query.data, latent_cache, index_cache});
  });
}

void CudaOperations::RotateLatentQueries(Matrix<Bf16> queries, const float* rotary_table) {
  Run("RotateLatentQueries",
      [&] { return LaunchRotateLatentQueries(queue_, context_.latent, queries, rotary_table); });
}

void CudaOperations::MultiplyHeads(Matrix<Bf16> x, int head_stride, const Weight& weight,
                                   Matrix<Bf16> out) {
  const WeightSpec& spec = weight.spec();
  if (spec.outputs % kWeightTile != 0 || spec.inputs % kProductBlock != 0) {
    status_.Update(Unimplemented("the CUDA backend needs heads in multiples of {}, not {} by {}",
                                 kWeightTile, spec.outputs, spec.inputs));
    return;
  }
  // The heads' matrices are one tall weight, whose runs of outputs read different inputs.
  Product product = ProductOf(ProductResult::kParts, x, weight, out.data);
  product.shape.experts = 1;
  product.shape.outputs = spec.rows();
  product.shape.x_columns = x.columns;
  product.shape.head_outputs = spec.outputs;
  product.shape.head_stride = head_stride;
  RunProduct("MultiplyHeads", product);
}

void CudaOperations::SelectKeys(Matrix<Bf16> queries, Matrix<float> head_weights,
                                const Bf16* index_cache, Matrix<int32_t> selection) {
  Run("SelectKeys", [&] {
    return LaunchSelectKeys(queue_, context_.latent,
                            {queries, head_weights, index_cache, selection.data});
  });
}

void CudaOperations::AttendLatent(Matrix<Bf16> absorbed, Matrix<Bf16> queries,
                                  Matrix<int32_t> selection, const Bf16* latent_cache,
                                  Matrix<Bf16> out) {
  Run("AttendLatent", [&] {
    return LaunchAttendLatent(queue_, context_.latent,
                              {absorbed.data, queries, selection.data, latent_cache, out.data,
                               Log2Scale(context_.spec.shapes.latent->score_dim())});
  });
}

}  // namespace reprise::cuda
