#include "worker/model/decoder_model.h"

#include <algorithm>
#include <bit>

#include "worker/model/residual_stream.h"
#include "worker/model/rotary_table.h"

namespace reprise {
namespace {

constexpr int64_t kAlignment = 256;

Status CheckLimits(const RunnerLimits& limits) {
  if (limits.page_tokens < 16 || limits.page_tokens > 1024 ||
      !std::has_single_bit(static_cast<unsigned>(limits.page_tokens))) {
    return InvalidArgument("a page of {} tokens is not a power of two from 16 to 1024",
                           limits.page_tokens);
  }
  if (limits.pages < 1 || limits.max_context < 1 || limits.max_sequences < 1 ||
      limits.max_outputs < 1 || limits.max_outputs > limits.max_rows) {
    return InvalidArgument(
        "no runner has {} pages, {} positions, {} sequences, {} rows and {} outputs", limits.pages,
        limits.max_context, limits.max_sequences, limits.max_rows, limits.max_outputs);
  }
  return OkStatus();
}

// Where each element of Runner::ReadKv's result lies among a page's blocks.
std::vector<int32_t> KvOrder(const Backend& backend, const KvLayout& kv) {
  std::vector<int32_t> order;
  for (int slot = 0; slot < kv.page_tokens; ++slot) {
    for (const KvPart part : {KvPart::kKey, KvPart::kValue}) {
      for (int head = 0; head < kv.attention.kv_heads; ++head) {
        for (int dim = 0; dim < kv.attention.head_dim; ++dim) {
          order.push_back(head * kv.block_elements() + backend.KvIndex(kv, part, slot, dim));
        }
      }
    }
  }
  return order;
}

int RotaryDim(const ModelConfig& config) {
  return config.latent ? config.latent->rotary_dim : config.head_dim;
}

// How many of a rank's layers have each of the caches of latent attention.
int LatentLayers(const DecoderWeights& weights) {
  return weights.latent().heads > 0 ? weights.config.layers : 0;
}
int IndexedLayers(const DecoderWeights& weights) {
  return static_cast<int>(std::ranges::count_if(
      weights.layers, [](const LayerWeights& layer) { return layer.latent.indexer >= 0; }));
}

}  // namespace

class DecoderModel::DecoderRunner final : public Runner {
 public:
  explicit DecoderRunner(const DecoderModel& model) : model_(model), backend_(model.backend_) {}

  Status Start(const RunnerLimits& limits) {
    const ModelConfig& config = model_.weights_.config;
    ASSIGN_OR_RETURN(buffer_, backend_.Allocate(model_.LayOut(limits, nullptr, memory_)));
    model_.LayOut(limits, buffer_.get(), memory_);
    const std::vector<float> table =
        MakeRotaryTable(config.rope, RotaryDim(config), limits.max_context);
    RETURN_IF_ERROR(backend_.CopyToDevice(std::as_bytes(std::span(table)), memory_.rotary_table));
    ASSIGN_OR_RETURN(program_, backend_.Compile(model_.SpecFor(limits), [this](Operations& ops) {
      RunDecoder(model_.weights_, memory_, model_.communicator_, ops);
    }));
    return OkStatus();
  }

  Status Launch(const StepPlan& plan) override {
    RETURN_IF_ERROR(program_->Launch(plan));
    last_outputs_ = static_cast<int>(plan.outputs.size());
    return OkStatus();
  }

  StatusOr<std::vector<Pick>> Await() override { return program_->Await(); }
  std::vector<OperationTime> Profile() const override { return program_->Profile(); }

  StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) override {
    const KvLayout& kv = memory_.kv;
    if (layer < 0 || layer >= model_.weights_.config.layers || page < 0 || page >= kv.pages) {
      return InvalidArgument("there is no page {} of layer {}", page, layer);
    }
    if (model_.weights_.latent().heads > 0) return ReadLatentRows(layer, page);
    std::vector<Bf16> blocks(kv.BlockOffset(1, 0));
    RETURN_IF_ERROR(backend_.CopyToHost(memory_.LayerCache(layer) + kv.BlockOffset(page, 0),
                                        std::as_writable_bytes(std::span(blocks))));
    if (kv_order_.empty()) kv_order_ = KvOrder(backend_, kv);
    std::vector<Bf16> rows(blocks.size());
    std::ranges::transform(kv_order_, rows.begin(), [&](int32_t index) { return blocks[index]; });
    return rows;
  }

  StatusOr<std::vector<float>> ReadLogits(int output) override {
    if (output < 0 || output >= last_outputs_) {
      return InvalidArgument("the last step has {} outputs, so no output {}", last_outputs_,
                             output);
    }
    const Matrix<float> all = {memory_.logits, last_outputs_, model_.logit_columns()};
    std::vector<float> logits(model_.vocabulary_);
    RETURN_IF_ERROR(
        backend_.CopyToHost(all.Row(output), std::as_writable_bytes(std::span(logits))));
    return logits;
  }

  // An image is the page's tokens, then its blocks as [layers][the whole model's KV heads].
  // With latent attention they are each layer's latents and then each indexer's keys.
  StatusOr<std::vector<PageRegion>> PageRegions() const override {
    const ModelConfig& config = model_.weights_.config;
    const KvLayout& kv = memory_.kv;
    const int64_t token_bytes = int64_t{sizeof(TokenId)} * kv.page_tokens;
    const int64_t block_bytes = int64_t{sizeof(Bf16)} * kv.block_elements();
    std::vector<PageRegion> regions = {
        {.backend = &backend_,
         .first_page = reinterpret_cast<std::byte*>(memory_.token_log),
         .row_bytes = token_bytes}};
    int64_t image_offset = token_bytes;
    const auto add_latent = [&](Bf16* cache, int layers, int columns) {
      if (layers == 0) return;
      const int64_t bytes = int64_t{sizeof(Bf16)} * kv.page_tokens * columns;
      regions.push_back({&backend_, reinterpret_cast<std::byte*>(cache), bytes, layers,
                         bytes * kv.pages, image_offset, bytes});
      image_offset += layers * bytes;
    };
    const DecoderWeights& weights = model_.weights_;
    add_latent(memory_.latent.latent_cache, LatentLayers(weights), weights.latent().cached_dim());
    add_latent(memory_.latent.index_cache, IndexedLayers(weights), weights.latent().index_dim);
    if (kv.attention.kv_heads == 0) return regions;
    regions.push_back(
        {.backend = &backend_,
         .first_page = reinterpret_cast<std::byte*>(memory_.kv_cache),
         .row_bytes = block_bytes * kv.attention.kv_heads,
         .rows = config.layers,
         .device_stride = int64_t{sizeof(Bf16)} * kv.layer_elements(),
         .image_offset = token_bytes + block_bytes * model_.weights_.shard.kv_heads.begin,
         .image_stride = block_bytes * config.kv_heads});
    return regions;
  }

 private:
  StatusOr<std::vector<Bf16>> ReadLatentRows(int layer, int page) {
    const LatentShape shape = model_.weights_.latent();
    const int tokens = memory_.kv.page_tokens;
    const int width = shape.cached_dim() + shape.index_dim;
    std::vector<Bf16> rows(tokens * width);
    const auto read = [&](const Bf16* cache, int first_column, int columns) -> Status {
      if (cache == nullptr) return OkStatus();
      std::vector<Bf16> block(tokens * columns);
      RETURN_IF_ERROR(backend_.CopyToHost(cache + page * block.size(),
                                          std::as_writable_bytes(std::span(block))));
      for (int slot = 0; slot < tokens; ++slot) {
        std::copy_n(&block[slot * columns], columns, &rows[slot * width + first_column]);
      }
      return OkStatus();
    };
    RETURN_IF_ERROR(read(memory_.latent.LatentCache(shape, layer), 0, shape.cached_dim()));
    RETURN_IF_ERROR(read(memory_.latent.IndexCache(shape, model_.weights_.layers[layer].latent),
                         shape.cached_dim(), shape.index_dim));
    return rows;
  }

  const DecoderModel& model_;
  Backend& backend_;
  Buffer buffer_;
  DecoderMemory memory_;
  std::unique_ptr<Program> program_;  // Goes first, for its steps use the buffer.
  int last_outputs_ = 0;
  std::vector<int32_t> kv_order_;  // Made when it is first needed.
};

ModelTraits DecoderModel::traits() const {
  const ModelConfig& config = weights_.config;
  ModelTraits traits{
      .layers = config.layers, .vocabulary = vocabulary_, .max_context = config.max_context};
  if (config.latent) {
    traits.latent = weights_.latent();
    traits.latent.heads = config.heads;
    traits.kv_row_elements = traits.latent.cached_dim() + traits.latent.index_dim;
  } else {
    traits.attention = {config.heads, config.kv_heads, config.head_dim};
    traits.kv_row_elements = 2 * weights_.shard.kv_heads.size() * config.head_dim;
  }
  return traits;
}

int64_t DecoderModel::FixedBytes(const RunnerLimits& limits) const {
  RunnerLimits without_pages = limits;
  without_pages.pages = 0;
  DecoderMemory unused;
  // Two caches and the token log may each be padded.
  return LayOut(without_pages, nullptr, unused) + 3 * kAlignment +
         backend_.ProgramBytes(SpecFor(limits));
}

int64_t DecoderModel::PageBytes(int page_tokens) const {
  const AttentionShape heads = weights_.attention();
  const LatentShape latent = weights_.latent();
  const int64_t elements = int64_t{weights_.config.layers} * 2 * heads.kv_heads * heads.head_dim +
                           LatentLayers(weights_) * latent.cached_dim() +
                           IndexedLayers(weights_) * latent.index_dim;
  return page_tokens * (elements * sizeof(Bf16) + sizeof(TokenId));
}

StatusOr<std::unique_ptr<Runner>> DecoderModel::MakeRunner(const RunnerLimits& limits) {
  RETURN_IF_ERROR(CheckLimits(limits));
  auto runner = std::make_unique<DecoderRunner>(*this);
  RETURN_IF_ERROR(runner->Start(limits));
  return runner;
}

ProgramSpec DecoderModel::SpecFor(const RunnerLimits& limits) const {
  return {.kv = {weights_.attention(), limits.page_tokens, limits.pages},
          .vocabulary = vocabulary_,
          .max_context = limits.max_context,
          .max_rows = limits.max_rows,
          .max_sequences = limits.max_sequences,
          .max_outputs = limits.max_outputs,
          .profile = limits.profile,
          .experts = weights_.experts(),
          .latent = weights_.latent()};
}

int64_t DecoderModel::LayOut(const RunnerLimits& limits, std::byte* base,
                             DecoderMemory& memory) const {
  int64_t size = 0;
  const auto place = [&]<typename T>(T*& pointer, int64_t elements) {
    if (base != nullptr) pointer = reinterpret_cast<T*>(base + size);
    size += (elements * int64_t{sizeof(T)} + kAlignment - 1) / kAlignment * kAlignment;
  };
  const ModelConfig& config = weights_.config;
  const Shard& shard = weights_.shard;
  const AttentionShape shape = weights_.attention();
  const int64_t rows = ResidualStream::PaddedRows(limits.max_rows, ranks());
  const int64_t inbox_rows =
      ResidualStream::InboxRows(limits.max_rows, ranks() * shard.slices(), ranks());
  const int64_t logits = int64_t{limits.max_outputs} * logit_columns();
  memory.kv = {shape, limits.page_tokens, limits.pages};
  place(memory.residual, rows * config.hidden_size);
  place(memory.normed, rows * config.hidden_size);
  const int attended = shard.heads.size() * config.head_dim;
  const int ffn = std::max(shard.ffn.size(), shard.shared_expert.columns.size());
  place(memory.qkv, rows * std::max(shape.qkv_columns(), attended));
  place(memory.attended, rows * attended);
  place(memory.gated, rows * ffn);
  place(memory.scratch, rows * ffn * 2);
  place(memory.router_logits, rows * config.experts.count);
  place(memory.choices, rows * config.experts.chosen);
  place(memory.parts, rows * config.hidden_size * shard.slices());
  place(memory.inbox, inbox_rows * config.hidden_size);
  place(memory.logits, logits);
  place(memory.logit_shards, ranks() > 1 ? logits : 0);
  place(memory.rotary_table, int64_t{limits.max_context} * RotaryDim(config));
  place(memory.token_log, int64_t{limits.pages} * limits.page_tokens);
  place(memory.kv_cache, config.layers * memory.kv.layer_elements());

  const LatentShape latent = weights_.latent();
  LatentMemory& of_latent = memory.latent;
  of_latent.slots = int64_t{limits.pages} * limits.page_tokens;
  place(of_latent.compressed, rows * (latent.query_rank + latent.cached_dim() + latent.index_dim));
  place(of_latent.query, rows * latent.query_rank);
  place(of_latent.queries,
        rows * (latent.heads * latent.query_dim() + latent.index_heads * latent.index_dim));
  place(of_latent.head_weights, rows * latent.index_heads);
  place(of_latent.selection, rows * latent.index_topk);
  place(of_latent.absorbed, rows * latent.heads * latent.latent_dim);
  place(of_latent.mixed, rows * latent.heads * latent.latent_dim);
  place(of_latent.latent_cache, of_latent.slots * LatentLayers(weights_) * latent.cached_dim());
  place(of_latent.index_cache, of_latent.slots * IndexedLayers(weights_) * latent.index_dim);
  return size;
}

}  // namespace reprise
