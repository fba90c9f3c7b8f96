#include "worker/verify/attention_rig.h"

#include <algorithm>

#include "common/base/ceil_div.h"
#include "kernels/host/paged_rows.h"

namespace reprise {
namespace {

constexpr int kMostLatentHeads = 16;
constexpr uint64_t kQueryKey = 1;
constexpr uint64_t kCacheKey = 2;

std::vector<Bf16> Synthetic(int64_t count) {
  const RandomTensor source{.key = kCacheKey, .deviation = 1};
  std::vector<Bf16> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = source.At(0, i);
  return values;
}

}  // namespace

StatusOr<std::vector<std::unique_ptr<AttentionRig>>> AttentionRig::ForEachShape(
    Backend& backend, const LayerShapes& shapes, std::span<const int> boundaries, int page_tokens) {
  std::vector<std::unique_ptr<AttentionRig>> rigs;
  const auto add = [&](const auto& shape, std::optional<int> own_boundary) {
    std::vector<int> all(boundaries.begin(), boundaries.end());
    if (own_boundary) all.push_back(std::max(*own_boundary, kReach));
    rigs.emplace_back(new AttentionRig(backend, std::move(all), page_tokens));
    return rigs.back()->Prepare(shape);
  };
  for (const AttentionShape& shape : shapes.attention) {
    // The rig's cache reaches to its last boundary, so a wider window must not become one.
    const bool near = shape.window <= std::ranges::max(boundaries);
    RETURN_IF_ERROR(add(shape, near ? std::optional(shape.window) : std::nullopt));
  }
  if (shapes.latent) RETURN_IF_ERROR(add(*shapes.latent, shapes.latent->index_topk));
  return rigs;
}

AttentionRig::AttentionRig(Backend& backend, std::vector<int> boundaries, int page_tokens)
    : backend_(backend), boundaries_(std::move(boundaries)) {
  const int context = std::ranges::max(boundaries_) + kReach;
  const auto count = static_cast<int>(boundaries_.size());
  spec_ = {.page_tokens = page_tokens,
           .pages = CeilDiv(context, page_tokens),
           .vocabulary = 1,
           .max_context = context,
           .max_rows = 2 * kReach * count,
           .max_sequences = 2 * count,
           .max_outputs = 1};
}

// Heads are independent of each other, so one group stands for all.
Status AttentionRig::Prepare(AttentionShape shape) {
  shape.heads = shape.group();
  shape.kv_heads = 1;
  spec_.shapes.attention = {shape};
  RETURN_IF_ERROR(AllocateRows(shape.qkv_columns(), shape.heads * shape.head_dim));
  KvCache cache{{shape, spec_.page_tokens, spec_.pages}};
  ASSIGN_OR_RETURN(cache.blocks, Upload(SyntheticKv(cache.layout)));
  return Compile([=, this](Operations& ops) {
    ops.Attend(Queries(ops), cache, static_cast<float>(shape.head_dim), /*sinks=*/nullptr,
               Results(ops));
  });
}

Status AttentionRig::Prepare(LatentShape shape) {
  shape.heads = std::min(shape.heads, kMostLatentHeads);
  spec_.shapes.latent = shape;
  RETURN_IF_ERROR(
      AllocateRows(shape.heads * shape.query_dim() + shape.index_heads * shape.index_dim,
                   shape.heads * shape.latent_dim));
  ASSIGN_OR_RETURN(Bf16* const latents, Upload(SyntheticRows(shape.latent_row(), shape.format)));
  ASSIGN_OR_RETURN(Bf16* const keys,
                   Upload(shape.selects_keys() ? SyntheticRows(shape.index_row(), shape.format)
                                               : std::vector<Bf16>()));
  ASSIGN_OR_RETURN(int32_t* const selected,
                   Upload(std::vector<int32_t>(spec_.max_rows * shape.index_topk)));
  ASSIGN_OR_RETURN(float* const head_weights,
                   Upload(std::vector<float>(spec_.max_rows * shape.index_heads)));
  ASSIGN_OR_RETURN(Bf16* const absorbed, Upload(std::vector<Bf16>(spec_.max_rows * out_columns_)));
  const Weight* weigh = nullptr;
  if (shape.selects_keys()) {
    ASSIGN_OR_RETURN(weigh, RandomWeight({WeightUse::kVocabulary, shape.index_heads, in_columns_}));
  }
  ASSIGN_OR_RETURN(const Weight* absorb, RandomWeight({.outputs = shape.latent_dim,
                                                       .inputs = shape.plain_dim,
                                                       .experts = shape.heads}));
  return Compile([=, this](Operations& ops) {
    const Matrix<float> weights = {head_weights, ops.rows(), shape.index_heads};
    const Matrix<int32_t> selection = {selected, ops.rows(), shape.index_topk};
    const Matrix<Bf16> in_latent_space = {absorbed, ops.rows(), out_columns_};
    if (shape.selects_keys()) {
      ops.MultiplyLogits(Queries(ops), *weigh, weights);
      ops.SelectKeys(Queries(ops), weights, keys, selection);
    }
    ops.MultiplyHeads(Queries(ops), shape.query_dim(), *absorb, in_latent_space);
    ops.AttendLatent(in_latent_space, Queries(ops), selection, latents, Results(ops));
  });
}

StatusOr<std::vector<std::vector<Bf16>>> AttentionRig::Run(std::span<const StepSequence> pieces) {
  StepPlan plan{.sequences = {pieces.begin(), pieces.end()}};
  for (int page = 0; page < spec_.pages; ++page) plan.pages.push_back(page);
  const RandomTensor queries{.key = kQueryKey, .deviation = 2, .row_stride = in_columns_};
  std::vector<Bf16> in;
  for (const StepSequence& piece : pieces) {
    plan.tokens.resize(plan.tokens.size() + piece.rows);
    for (int i = 0; i < piece.rows * in_columns_; ++i)
      in.push_back(queries.At(piece.first_position, i));
  }
  RETURN_IF_ERROR(backend_.CopyToDevice(std::as_bytes(std::span(in)), in_));
  RETURN_IF_ERROR(program_->Launch(plan));
  RETURN_IF_ERROR(program_->Await().status());
  std::vector<Bf16> out(plan.tokens.size() * out_columns_);
  RETURN_IF_ERROR(backend_.CopyToHost(out_, std::as_writable_bytes(std::span(out))));
  std::vector<std::vector<Bf16>> rows;
  for (auto row = out.begin(); row != out.end(); row += out_columns_) {
    rows.emplace_back(row, row + out_columns_);
  }
  return rows;
}

template <typename T>
StatusOr<T*> AttentionRig::Upload(const std::vector<T>& values) {
  ASSIGN_OR_RETURN(buffers_.emplace_back(), backend_.Allocate(values.size() * sizeof(T)));
  RETURN_IF_ERROR(backend_.CopyToDevice(std::as_bytes(std::span(values)), buffers_.back().get()));
  return DataOf<T>(buffers_.back());
}

Status AttentionRig::AllocateRows(int in_columns, int out_columns) {
  in_columns_ = in_columns;
  out_columns_ = out_columns;
  ASSIGN_OR_RETURN(in_, Upload(std::vector<Bf16>(spec_.max_rows * in_columns)));
  ASSIGN_OR_RETURN(out_, Upload(std::vector<Bf16>(spec_.max_rows * out_columns)));
  return OkStatus();
}

StatusOr<const Weight*> AttentionRig::RandomWeight(const WeightSpec& spec) {
  ASSIGN_OR_RETURN(weights_.emplace_back(), backend_.MakeWeight(spec));
  RETURN_IF_ERROR(weights_.back()->Randomize(0, spec.rows(), {.row_stride = spec.inputs}));
  return weights_.back().get();
}

Status AttentionRig::Compile(ForwardPass forward) {
  ASSIGN_OR_RETURN(program_, backend_.Compile(spec_, std::move(forward)));
  return OkStatus();
}

std::vector<Bf16> AttentionRig::SyntheticRows(RowGroups groups, KvFormat format) const {
  const int slots = spec_.pages * spec_.page_tokens;
  const int width = groups.RowElements(KvFormat::kBf16);
  const std::vector<Bf16> values = Synthetic(int64_t{slots} * width);
  const PagedRows rows = {groups, format, spec_.page_tokens};
  std::vector<Bf16> cache(int64_t{slots} * groups.RowElements(format));
  for (int position = 0; position < slots; ++position) {
    for (const int group : {0, 1}) {
      rows.Write(values.data() + int64_t{position} * width + group * groups.first, cache.data(),
                 {position / spec_.page_tokens, position % spec_.page_tokens}, group);
    }
  }
  return cache;
}

std::vector<Bf16> AttentionRig::SyntheticKv(const KvLayout& layout) const {
  // The order within a group matters little to random numbers, and the rig has one head.
  if (layout.attention.format == KvFormat::kFp8) {
    return SyntheticRows(layout.attention.key_and_value(), KvFormat::kFp8);
  }
  const int head_dim = layout.attention.head_dim;
  const std::vector<Bf16> rows = Synthetic(int64_t{spec_.max_context} * 2 * head_dim);
  auto next = rows.begin();
  std::vector<Bf16> cache(layout.layer_elements());
  for (int position = 0; position < spec_.max_context; ++position) {
    Bf16* block = &cache[layout.BlockOffset(position / layout.page_tokens, 0)];
    for (const KvPart part : {KvPart::kKey, KvPart::kValue}) {
      for (int dim = 0; dim < head_dim; ++dim) {
        block[backend_.KvIndex(layout, part, position % layout.page_tokens, dim)] = *next++;
      }
    }
  }
  return cache;
}

}  // namespace reprise
