#include "worker/verify/attention_check.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

namespace reprise {
namespace {

// These and the synthetic values are part of the digest, so of every fingerprint.
constexpr std::array kBoundaries = {128, 256, 512, 768, 1024, 1536, 2048, 4096, 5120};
constexpr int kReach = 10;  // Rows on each side of a boundary.
constexpr int kMostLatentHeads = 16;
constexpr uint64_t kQueryKey = 1;
constexpr uint64_t kCacheKey = 2;

// Attention over one sequence's synthetic cache, with inputs that depend on their position alone.
class AttentionRig {
 public:
  AttentionRig(Backend& backend, std::vector<int> boundaries, int page_tokens)
      : backend_(backend), boundaries_(std::move(boundaries)) {
    const int context = std::ranges::max(boundaries_) + kReach;
    const auto count = static_cast<int>(boundaries_.size());
    spec_ = {.kv = {.page_tokens = page_tokens, .pages = (context + page_tokens - 1) / page_tokens},
             .vocabulary = 1,
             .max_context = context,
             .max_rows = 2 * kReach * count,
             .max_sequences = 2 * count,
             .max_outputs = 1};
  }

  // Heads are independent of each other, so one group stands for all.
  Status Prepare(const AttentionShape& model) {
    spec_.kv.attention = {.heads = model.group(), .kv_heads = 1, .head_dim = model.head_dim};
    RETURN_IF_ERROR(AllocateRows(spec_.kv.attention.qkv_columns(), model.group() * model.head_dim));
    ASSIGN_OR_RETURN(Bf16* const cache, Upload(SyntheticKv()));
    return Compile([=, this](Operations& ops) { ops.Attend(Queries(ops), cache, Results(ops)); });
  }

  Status Prepare(LatentShape shape) {
    shape.heads = std::min(shape.heads, kMostLatentHeads);
    spec_.latent = shape;
    RETURN_IF_ERROR(
        AllocateRows(shape.heads * shape.query_dim() + shape.index_heads * shape.index_dim,
                     shape.heads * shape.latent_dim));
    const int64_t slots = int64_t{spec_.kv.pages} * spec_.kv.page_tokens;
    ASSIGN_OR_RETURN(Bf16* const latents, Upload(Synthetic(slots * shape.cached_dim())));
    ASSIGN_OR_RETURN(Bf16* const keys, Upload(Synthetic(slots * shape.index_dim)));
    ASSIGN_OR_RETURN(int32_t* const selected,
                     Upload(std::vector<int32_t>(spec_.max_rows * shape.index_topk)));
    ASSIGN_OR_RETURN(float* const head_weights,
                     Upload(std::vector<float>(spec_.max_rows * shape.index_heads)));
    ASSIGN_OR_RETURN(Bf16* const absorbed,
                     Upload(std::vector<Bf16>(spec_.max_rows * out_columns_)));
    ASSIGN_OR_RETURN(const Weight* weigh,
                     RandomWeight({WeightUse::kVocabulary, shape.index_heads, in_columns_}));
    ASSIGN_OR_RETURN(const Weight* absorb, RandomWeight({.outputs = shape.latent_dim,
                                                         .inputs = shape.plain_dim,
                                                         .experts = shape.heads}));
    return Compile([=, this](Operations& ops) {
      const Matrix<float> weights = {head_weights, ops.rows(), shape.index_heads};
      const Matrix<int32_t> selection = {selected, ops.rows(), shape.index_topk};
      const Matrix<Bf16> in_latent_space = {absorbed, ops.rows(), out_columns_};
      ops.MultiplyLogits(Queries(ops), *weigh, weights);
      ops.SelectKeys(Queries(ops), weights, keys, selection);
      ops.MultiplyHeads(Queries(ops), shape.query_dim(), *absorb, in_latent_space);
      ops.AttendLatent(in_latent_space, Queries(ops), selection, latents, Results(ops));
    });
  }

  const std::vector<int>& boundaries() const { return boundaries_; }
  int out_columns() const { return out_columns_; }

  // The result rows of one step of `pieces`, each of which reads the same cache.
  StatusOr<std::vector<Bf16>> Run(std::span<const StepSequence> pieces) {
    StepPlan plan{.sequences = {pieces.begin(), pieces.end()}};
    for (int page = 0; page < spec_.kv.pages; ++page) plan.pages.push_back(page);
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
    return out;
  }

 private:
  Matrix<Bf16> Queries(const Operations& ops) const { return {in_, ops.rows(), in_columns_}; }
  Matrix<Bf16> Results(const Operations& ops) const { return {out_, ops.rows(), out_columns_}; }

  template <typename T>
  StatusOr<T*> Upload(const std::vector<T>& values) {
    ASSIGN_OR_RETURN(buffers_.emplace_back(), backend_.Allocate(values.size() * sizeof(T)));
    RETURN_IF_ERROR(backend_.CopyToDevice(std::as_bytes(std::span(values)), buffers_.back().get()));
    return DataOf<T>(buffers_.back());
  }

  Status AllocateRows(int in_columns, int out_columns) {
    in_columns_ = in_columns;
    out_columns_ = out_columns;
    ASSIGN_OR_RETURN(in_, Upload(std::vector<Bf16>(spec_.max_rows * in_columns)));
    ASSIGN_OR_RETURN(out_, Upload(std::vector<Bf16>(spec_.max_rows * out_columns)));
    return OkStatus();
  }

  StatusOr<const Weight*> RandomWeight(const WeightSpec& spec) {
    ASSIGN_OR_RETURN(weights_.emplace_back(), backend_.MakeWeight(spec));
    RETURN_IF_ERROR(weights_.back()->Randomize(0, spec.rows(), {.row_stride = spec.inputs}));
    return weights_.back().get();
  }

  Status Compile(ForwardPass forward) {
    ASSIGN_OR_RETURN(program_, backend_.Compile(spec_, std::move(forward)));
    return OkStatus();
  }

  static std::vector<Bf16> Synthetic(int64_t count) {
    const RandomTensor source{.key = kCacheKey, .deviation = 1};
    std::vector<Bf16> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = source.At(0, i);
    return values;
  }

  std::vector<Bf16> SyntheticKv() const {
    const KvLayout& layout = spec_.kv;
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

  Backend& backend_;
  const std::vector<int> boundaries_;
  ProgramSpec spec_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<Weight>> weights_;
  Bf16* in_ = nullptr;
  Bf16* out_ = nullptr;
  int in_columns_ = 0;
  int out_columns_ = 0;
  std::unique_ptr<Program> program_;
};

using RowsByPosition = std::map<int, std::vector<Bf16>>;

// A position's first result is recorded in `expected`, and every later one must equal it.
Status CheckStep(AttentionRig& rig, std::span<const StepSequence> pieces,
                 RowsByPosition& expected) {
  ASSIGN_OR_RETURN(const std::vector<Bf16> result, rig.Run(pieces));
  auto next = result.begin();
  for (const StepSequence& piece : pieces) {
    for (int i = 0; i < piece.rows; ++i, next += rig.out_columns()) {
      const std::vector<Bf16> row(next, next + rig.out_columns());
      if (expected.try_emplace(piece.first_position + i, row).first->second == row) continue;
      return DataLoss("attention at position {} differs in a step of {} sequences of {} rows",
                      piece.first_position + i, pieces.size(), piece.rows);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Sha256Digest> CheckAttention(Backend& backend, const ModelTraits& model, int page_tokens) {
  const bool latent = model.latent.heads > 0;
  std::vector<int> boundaries(kBoundaries.begin(), kBoundaries.end());
  if (latent) boundaries.push_back(std::max(model.latent.index_topk, kReach));
  AttentionRig rig(backend, std::move(boundaries), page_tokens);
  RETURN_IF_ERROR(latent ? rig.Prepare(model.latent) : rig.Prepare(model.attention));

  RowsByPosition expected;
  std::vector<StepSequence> windows;
  std::vector<StepSequence> single_rows;
  for (const int boundary : rig.boundaries()) {
    windows.push_back({.first_position = boundary - kReach, .rows = 2 * kReach});
    RETURN_IF_ERROR(CheckStep(rig, {&windows.back(), 1}, expected));
    single_rows.push_back({.first_position = boundary - 1, .rows = 1});
    single_rows.push_back({.first_position = boundary, .rows = 1});
  }
  RETURN_IF_ERROR(CheckStep(rig, windows, expected));
  RETURN_IF_ERROR(CheckStep(rig, single_rows, expected));
  for (const StepSequence& row : single_rows) RETURN_IF_ERROR(CheckStep(rig, {&row, 1}, expected));
  Sha256 digest;
  for (const auto& [position, row] : expected) digest.Add(std::as_bytes(std::span(row)));
  return digest.Finish();
}

}  // namespace reprise
