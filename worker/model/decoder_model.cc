#include "worker/model/decoder_model.h"

#include <algorithm>
#include <bit>
#include <deque>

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

int64_t MtpColumns(const ModelConfig& config) { return config.mtp ? config.hidden_size : 0; }

// How many of a rank's layers have each of the caches of latent attention.
int LatentLayers(const DecoderWeights& weights) {
  return weights.latent().heads > 0 ? weights.config.layers_with_mtp() : 0;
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
    if (!config.mtp) return OkStatus();
    ASSIGN_OR_RETURN(mtp_program_,
                     backend_.Compile(model_.MtpSpecFor(limits), [this](Operations& ops) {
                       RunMtpLayer(model_.weights_, memory_, model_.communicator_, ops);
                     }));
    return OkStatus();
  }

  Status Launch(const StepPlan& plan) override { return LaunchOn(*program_, plan); }

  Status LaunchMtp(const StepPlan& plan) override {
    if (mtp_program_ == nullptr) return Runner::LaunchMtp(plan);
    if (plan.tokens.size() != plan.sequences.size()) {
      return Internal("an MTP step has {} rows of {} sequences", plan.tokens.size(),
                      plan.sequences.size());
    }
    return LaunchOn(*mtp_program_, plan);
  }

  StatusOr<std::vector<Pick>> Await() override {
    if (unawaited_.empty()) return Internal("no step is in flight");
    Program* oldest = unawaited_.front();
    unawaited_.pop_front();
    return oldest->Await();
  }

  std::vector<OperationTime> Profile() const override {
    std::vector<OperationTime> times = program_->Profile();
    if (mtp_program_ == nullptr) return times;
    for (OperationTime& time : mtp_program_->Profile()) {
      times.emplace_back(std::move(time)).name.insert(0, "MTP ");
    }
    return times;
  }

  StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) override {
    const KvLayout& kv = memory_.kv;
    if (layer < 0 || layer >= std::ssize(model_.weights_.layers) || page < 0 || page >= kv.pages) {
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
  StatusOr<std::vector<PageRegion>> PageRegions() const override {
    const ModelConfig& config = model_.weights_.config;
    const KvLayout& kv = memory_.kv;
    const int64_t token_bytes = int64_t{sizeof(TokenId)} * kv.page_tokens;
    const int64_t block_bytes = int64_t{sizeof(Bf16)} * kv.block_elements();
    std::vector<PageRegion> regions = {
        {.backend = &backend_,
         .first_page = reinterpret_cast<std::byte*>(memory_.token_log),
         .row_bytes = token_bytes}};
    if (config.latent) AddLatentRegions(token_bytes, regions);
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
  Status LaunchOn(Program& program, const StepPlan& plan) {
    RETURN_IF_ERROR(program.Launch(plan));
    unawaited_.push_back(&program);
    last_outputs_ = static_cast<int>(plan.outputs.size());
    return OkStatus();
  }

  // In place of blocks: each layer's latents, and then each indexer's keys. An MTP layer adds its
  // own latents and keys after those, and the state of the page's last position.
  void AddLatentRegions(int64_t image_offset, std::vector<PageRegion>& regions) const {
    const ModelConfig& config = model_.weights_.config;
    const LatentShape shape = model_.weights_.latent();
    const KvLayout& kv = memory_.kv;
    // `array` is [rows][pages][elements]. A rank with no heads holds no cache, but does hold
    // states.
    const auto add = [&](bool held, Bf16* array, Range rows, int elements) {
      const int64_t bytes = int64_t{sizeof(Bf16)} * elements;
      const int64_t stride = bytes * kv.pages;
      if (held) {
        regions.push_back({&backend_, reinterpret_cast<std::byte*>(array) + rows.begin * stride,
                           bytes, rows.size(), stride, image_offset, bytes});
      }
      image_offset += rows.size() * bytes;
    };
    const auto add_caches = [&](Range layers) {
      const Range indexers = {config.IndexersBelow(layers.begin), config.IndexersBelow(layers.end)};
      const LatentMemory& caches = memory_.latent;
      add(shape.heads > 0, caches.latent_cache, layers, kv.page_tokens * shape.cached_dim());
      add(shape.heads > 0, caches.index_cache, indexers, kv.page_tokens * shape.index_dim);
    };
    add_caches({0, config.layers});
    if (!config.mtp) return;
    const size_t first_of_drafter = regions.size();
    add_caches({config.layers, config.layers + 1});
    add(true, memory_.mtp.states, {kStatesPerPage - 1, kStatesPerPage}, config.hidden_size);
    for (PageRegion& region : std::span(regions).subspan(first_of_drafter)) region.drafter = true;
  }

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
  std::unique_ptr<Program> program_;      // These go first, for their steps use the buffer.
  std::unique_ptr<Program> mtp_program_;  // Null without an MTP layer.
  std::deque<Program*> unawaited_;
  int last_outputs_ = 0;
  std::vector<int32_t> kv_order_;  // Made when it is first needed.
};

ModelTraits DecoderModel::traits() const {
  const ModelConfig& config = weights_.config;
  ModelTraits traits{.layers = config.layers,
                     .vocabulary = vocabulary_,
                     .max_context = config.max_context,
                     .mtp = config.mtp};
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
  // Two caches, the states and the token log may each be padded.
  return LayOut(without_pages, nullptr, unused) + 4 * kAlignment +
         backend_.ProgramBytes(SpecFor(limits)) +
         (weights_.config.mtp ? backend_.ProgramBytes(MtpSpecFor(limits)) : 0);
}

int64_t DecoderModel::PageBytes(int page_tokens) const {
  const AttentionShape heads = weights_.attention();
  const LatentShape latent = weights_.latent();
  const int64_t elements = int64_t{weights_.config.layers} * 2 * heads.kv_heads * heads.head_dim +
                           LatentLayers(weights_) * latent.cached_dim() +
                           IndexedLayers(weights_) * latent.index_dim;
  return page_tokens * (elements * sizeof(Bf16) + sizeof(TokenId)) +
         kStatesPerPage * MtpColumns(weights_.config) * sizeof(Bf16);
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

ProgramSpec DecoderModel::MtpSpecFor(const RunnerLimits& limits) const {
  ProgramSpec spec = SpecFor(limits);
  spec.max_rows = spec.max_sequences = spec.max_outputs =
      std::min(limits.max_sequences, limits.max_outputs);
  spec.latent.first_key = 1;
  return spec;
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

  place(memory.mtp.previous, rows * MtpColumns(config));
  place(memory.mtp.output_states, rows * MtpColumns(config));
  place(memory.mtp.states, MtpColumns(config) * kStatesPerPage * limits.pages);
  return size;
}

}  // namespace reprise
