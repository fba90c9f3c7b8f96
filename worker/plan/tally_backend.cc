#include "worker/plan/tally_backend.h"

#include <algorithm>

#include "common/base/ceil_div.h"
#include "worker/model/weights/weight_loader.h"

namespace reprise {
namespace {

class TalliedWeight final : public Weight {
 public:
  using Weight::Weight;

  Status Write(int, std::span<const Bf16>) override { return OkStatus(); }
  Status WriteFp8(int, std::span<const Fp8>, std::span<const float>) override { return OkStatus(); }
  Status WriteNvfp4(int, std::span<const Fp4Pair>, std::span<const Fp8>, float) override {
    return OkStatus();
  }
  Status WriteInt4(int, std::span<const Int4Pair>, std::span<const float>,
                   std::span<const uint8_t>) override {
    return OkStatus();
  }
  Status WriteMxfp4(int, std::span<const Fp4Pair>, std::span<const PowerOfTwo>) override {
    return OkStatus();
  }
  Status Randomize(int, int, const RandomTensor&) override { return OkStatus(); }
};

// Latent attention's unmerged spans, and its indexer's scores, as LatentContext lays them out.
int64_t LatentFloats(const ProgramSpec& spec) {
  if (!spec.shapes.latent) return 0;
  constexpr int64_t kHeadsAtOnce =
      int64_t{132} * 32;  // On the multiprocessors of an H100 or an H200.
  constexpr int64_t kMostPartials = 128 << 10;
  constexpr int64_t kMostScores = 64 << 20;
  constexpr int kSumsOfAPartial = 8;
  const LatentShape& shape = *spec.shapes.latent;
  const int spans =
      shape.selects_keys() ? CeilDiv(shape.index_topk, 256) : CeilDiv(spec.max_context, 1024);
  const int64_t partials = std::min(kMostPartials, kHeadsAtOnce * spans);
  const int64_t scores =
      shape.selects_keys() ? std::min(kMostScores, int64_t{spec.max_rows} * spec.max_context) : 0;
  return partials * (shape.latent_dim + kSumsOfAPartial) + scores;
}

}  // namespace

StatusOr<int64_t> TallyBackend::FreeBytes() const { return int64_t{1} << 62; }

int64_t TallyBackend::ProgramBytes(const ProgramSpec& spec) const {
  constexpr int64_t kDriverBytes = 512 << 20;  // Graphs and kernels' code.
  constexpr int64_t kPartialRows = 17 << 10;   // Attention's unmerged spans.
  constexpr int kLeastWidenedKeys = 32 << 10;
  int attended = 0;
  int64_t widened_bytes = 0;  // What one sequence reads of one layer's FP8 cache, in bf16.
  for (const AttentionShape& shape : spec.shapes.attention) {
    attended = std::max(attended, shape.heads * shape.head_dim);
    if (shape.format == KvFormat::kBf16) continue;
    const int64_t keys =
        std::min(spec.max_context, std::max(shape.window + spec.max_rows, kLeastWidenedKeys));
    widened_bytes =
        std::max(widened_bytes, keys * shape.kv_heads * 2 * shape.head_dim * int{sizeof(Bf16)});
  }
  const int64_t floats =
      kPartialRows * attended + LatentFloats(spec) + int64_t{spec.max_outputs} * spec.vocabulary;
  // The delta rule prepares every block of a step, and each sequence may have three of its own.
  const int64_t delta_rows = spec.max_rows + 3 * kStateBlock * spec.max_sequences;
  const DeltaShape delta = spec.shapes.delta.value_or(DeltaShape{});
  const int64_t delta_bytes = delta_rows * delta.key_heads * delta.recorded_bytes();
  // Each of a row's chosen experts has its own gated values, and its own result for each slice.
  const ExpertShape experts = spec.shapes.experts.value_or(ExpertShape{});
  const int64_t expert_bytes = int64_t{spec.max_rows} * experts.routing.chosen *
                               (experts.ffn + experts.slices * experts.hidden) * int{sizeof(Bf16)};
  // Tuning borrows a copy of one weight.
  return kDriverBytes + floats * int64_t{sizeof(float)} + delta_bytes + expert_bytes +
         widened_bytes + largest_product_bytes_;
}

StatusOr<Buffer> TallyBackend::Allocate(int64_t bytes) {
  taken_bytes_ += bytes;
  return Buffer();
}

StatusOr<std::unique_ptr<Weight>> TallyBackend::MakeWeight(WeightSpec spec) {
  taken_bytes_ += BytesOf(spec);
  if (spec.use != WeightUse::kVocabulary) {
    largest_product_bytes_ = std::max(largest_product_bytes_, BytesOf(spec) / spec.experts);
  }
  return std::make_unique<TalliedWeight>(std::move(spec));
}

}  // namespace reprise
