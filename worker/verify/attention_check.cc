#include "worker/verify/attention_check.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

namespace reprise {
namespace {

// These and the synthetic values are part of the digest, so of every fingerprint.
constexpr std::array kBoundaries = {128, 256, 512, 768, 1024, 1536, 2048, 4096, 5120};
constexpr int kReach = 10;  // Rows on each side of a boundary.
constexpr int kContext = kBoundaries.back() + kReach;
constexpr uint64_t kQueryKey = 1;
constexpr uint64_t kCacheKey = 2;

constexpr int kMaxRows = 2 * kReach * kBoundaries.size();
constexpr int kMaxSequences = 2 * kBoundaries.size();

// Attention over one sequence's synthetic cache, with queries that depend on their position alone.
class AttentionRig {
 public:
  AttentionRig(Backend& backend, const KvLayout& layout) : backend_(backend), layout_(layout) {}

  Status Prepare() {
    const int qkv_columns = layout_.attention.qkv_columns();
    ASSIGN_OR_RETURN(cache_, backend_.Allocate(layout_.layer_elements() * sizeof(Bf16)));
    ASSIGN_OR_RETURN(qkv_, backend_.Allocate(sizeof(Bf16) * kMaxRows * qkv_columns));
    ASSIGN_OR_RETURN(out_, backend_.Allocate(sizeof(Bf16) * kMaxRows * out_columns()));
    const ProgramSpec spec{.kv = layout_,
                           .vocabulary = 1,
                           .max_context = kContext,
                           .max_rows = kMaxRows,
                           .max_sequences = kMaxSequences,
                           .max_outputs = 1};
    ASSIGN_OR_RETURN(program_, backend_.Compile(spec, [this, qkv_columns](Operations& ops) {
      ops.Attend({DataOf<Bf16>(qkv_), ops.rows(), qkv_columns}, DataOf<Bf16>(cache_),
                 {DataOf<Bf16>(out_), ops.rows(), out_columns()});
    }));
    const std::vector<Bf16> cache = SyntheticCache();
    return backend_.CopyToDevice(std::as_bytes(std::span(cache)), cache_.get());
  }

  int out_columns() const { return layout_.attention.heads * layout_.attention.head_dim; }

  // The result rows of one step of `pieces`, each of which reads the same cache.
  StatusOr<std::vector<Bf16>> Run(std::span<const StepSequence> pieces) {
    StepPlan plan{.sequences = {pieces.begin(), pieces.end()}};
    for (int page = 0; page < layout_.pages; ++page) plan.pages.push_back(page);
    const int columns = layout_.attention.qkv_columns();
    const RandomTensor queries{.key = kQueryKey, .deviation = 2, .row_stride = columns};
    std::vector<Bf16> qkv;
    for (const StepSequence& piece : pieces) {
      plan.tokens.resize(plan.tokens.size() + piece.rows);
      for (int i = 0; i < piece.rows * columns; ++i) {
        qkv.push_back(queries.At(piece.first_position, i));
      }
    }
    RETURN_IF_ERROR(backend_.CopyToDevice(std::as_bytes(std::span(qkv)), qkv_.get()));
    RETURN_IF_ERROR(program_->Launch(plan));
    RETURN_IF_ERROR(program_->Await().status());
    std::vector<Bf16> out(plan.tokens.size() * out_columns());
    RETURN_IF_ERROR(backend_.CopyToHost(out_.get(), std::as_writable_bytes(std::span(out))));
    return out;
  }

 private:
  std::vector<Bf16> SyntheticCache() const {
    const int head_dim = layout_.attention.head_dim;
    const RandomTensor values{.key = kCacheKey, .deviation = 1, .row_stride = 2 * head_dim};
    std::vector<Bf16> cache(layout_.layer_elements());
    for (int position = 0; position < kContext; ++position) {
      Bf16* block = &cache[layout_.BlockOffset(position / layout_.page_tokens, 0)];
      const int slot = position % layout_.page_tokens;
      for (int dim = 0; dim < head_dim; ++dim) {
        block[backend_.KvIndex(layout_, KvPart::kKey, slot, dim)] = values.At(position, dim);
        block[backend_.KvIndex(layout_, KvPart::kValue, slot, dim)] =
            values.At(position, head_dim + dim);
      }
    }
    return cache;
  }

  Backend& backend_;
  const KvLayout layout_;
  Buffer cache_;
  Buffer qkv_;
  Buffer out_;
  std::unique_ptr<Program> program_;
};

// `expected` is [kContext][out_columns].
Status CheckStep(AttentionRig& rig, std::span<const StepSequence> pieces,
                 std::span<const Bf16> expected) {
  ASSIGN_OR_RETURN(const std::vector<Bf16> result, rig.Run(pieces));
  const size_t columns = rig.out_columns();
  std::span<const Bf16> rows = result;
  for (const StepSequence& piece : pieces) {
    for (int position = piece.first_position; position < piece.first_position + piece.rows;
         ++position, rows = rows.subspan(columns)) {
      if (std::ranges::equal(rows.first(columns), expected.subspan(position * columns, columns))) {
        continue;
      }
      return DataLoss("attention at position {} differs in a step of {} sequences of {} rows",
                      position, pieces.size(), piece.rows);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Sha256Digest> CheckAttention(Backend& backend, const AttentionShape& shape,
                                      int page_tokens) {
  // Heads are independent of each other, so one group stands for all.
  AttentionRig rig(
      backend, {.attention = {.heads = shape.group(), .kv_heads = 1, .head_dim = shape.head_dim},
                .page_tokens = page_tokens,
                .pages = (kContext + page_tokens - 1) / page_tokens});
  RETURN_IF_ERROR(rig.Prepare());

  Sha256 digest;
  std::vector<Bf16> expected(kContext * rig.out_columns());
  std::vector<StepSequence> windows;
  std::vector<StepSequence> single_rows;
  for (const int boundary : kBoundaries) {
    const StepSequence window{.first_position = boundary - kReach, .rows = 2 * kReach};
    ASSIGN_OR_RETURN(const std::vector<Bf16> rows, rig.Run({&window, 1}));
    std::ranges::copy(rows, &expected[window.first_position * rig.out_columns()]);
    digest.Add(std::as_bytes(std::span(rows)));
    windows.push_back(window);
    single_rows.push_back({.first_position = boundary - 1, .rows = 1});
    single_rows.push_back({.first_position = boundary, .rows = 1});
  }
  RETURN_IF_ERROR(CheckStep(rig, windows, expected));
  RETURN_IF_ERROR(CheckStep(rig, single_rows, expected));
  for (const StepSequence& row : single_rows) RETURN_IF_ERROR(CheckStep(rig, {&row, 1}, expected));
  return digest.Finish();
}

}  // namespace reprise
