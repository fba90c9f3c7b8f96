#include "kernels/cpu/latent_attention.h"

#include <numeric>
#include <vector>

#include "kernels/cpu/gathered_span.h"
#include "kernels/host/top_ranks.h"

namespace reprise::cpu {
namespace {

// The elements of a PackedMatrix that has a row for each index head.
std::vector<Bf16> PackIndexQueries(const LatentShape& shape, const Bf16* queries) {
  std::vector<Bf16> packed(RoundUp(shape.index_heads, kPanelWidth) * shape.index_dim);
  for (int head = 0; head < shape.index_heads; ++head) {
    const int lane = head % kPanelWidth;
    Bf16* pair = &packed[(head - lane) * shape.index_dim + 2 * lane];
    for (int dim = 0; dim < shape.index_dim; dim += 2, pair += kPanelLine) {
      std::copy_n(queries + head * shape.index_dim + dim, 2, pair);
    }
  }
  return packed;
}

}  // namespace

void SelectKeysOfRow(const Routines& routines, const LatentShape& shape, const Bf16* queries,
                     const float* head_weights, int position, CachedRow keys, int32_t* selection) {
  if (const int candidates = shape.CandidateKeys(position); candidates <= shape.index_topk) {
    return std::iota(selection, selection + candidates, shape.first_key);
  }
  const std::vector<Bf16> packed = PackIndexQueries(shape, queries);
  std::vector<float> dots(kKeyRun * shape.index_heads);
  Product product{.weight = {.elements = reinterpret_cast<const std::byte*>(packed.data()),
                             .outputs = shape.index_heads,
                             .panels = CeilDiv(shape.index_heads, kPanelWidth),
                             .panel_bytes = shape.index_dim / 2 * kPanelLineBytes,
                             .slice_ends = {&shape.index_dim, 1}},
                  .result = ProductResult::kUnrounded,
                  .unrounded = {dots.data(), kKeyRun, shape.index_heads}};
  std::vector<uint64_t> ranks(position + 1);
  for (int first = 0; first <= position; first += kKeyRun) {
    product.x = {const_cast<Bf16*>(keys(first)), kKeyRun, shape.index_dim};
    routines.multiply(product, {0, kKeyRun}, {0, product.weight.panels});
    std::array<float, kKeyRun> scores{};
    for (int head = 0; head < shape.index_heads; ++head) {
      for (int key = 0; key < kKeyRun; ++key) {
        scores[key] += head_weights[head] * std::max(product.unrounded.Row(key)[head], 0.0F);
      }
    }
    for (int key = first; key <= std::min(position, first + kKeyRun - 1); ++key) {
      ranks[key] = RankOf(scores[key - first], key);
    }
  }
  ranks.erase(ranks.begin(), ranks.begin() + shape.first_key);
  std::ranges::copy(IdsOfHighest(std::move(ranks), shape.index_topk), selection);
}

void AttendLatentOfRow(const Routines& routines, const LatentShape& shape, Range heads,
                       const Bf16* absorbed, const Bf16* queries,
                       std::span<const int32_t> selection, CachedRow cached, Bf16* out) {
  const int count = heads.end - heads.begin;
  std::vector<Bf16> joined(count * shape.cached_dim());
  for (int i = 0; i < count; ++i) {
    const int head = heads.begin + i;
    Bf16* rotary = std::copy_n(absorbed + head * shape.latent_dim, shape.latent_dim,
                               &joined[i * shape.cached_dim()]);
    std::copy_n(queries + head * shape.query_dim() + shape.plain_dim, shape.rotary_dim, rotary);
  }
  const auto keys = static_cast<int>(selection.size());
  GatheredSpan gathered({.key_dim = shape.cached_dim(),
                         .value_dim = shape.latent_dim,
                         .score_scale = ScoreScale(shape.score_dim())},
                        keys);
  const HeadCache& span = gathered.cache();
  std::vector<Softmax> merged(count);
  std::vector<Softmax> next(keys > kSpanKeys ? count : 0);
  for (int first = 0; first < keys; first += kSpanKeys) {
    const int size = std::min(kSpanKeys, keys - first);
    for (int slot = 0; slot < size; ++slot) {
      const Bf16* row = cached(selection[first + slot]);
      gathered.Put(slot, row, row);
    }
    routines.attend_span(joined.data(), std::vector(count, size - 1), span, 0,
                         first == 0 ? merged.data() : next.data());
    for (int i = 0; first > 0 && i < count; ++i) routines.merge_span(next[i], span, merged[i]);
  }
  for (int i = 0; i < count; ++i) {
    routines.finish_softmax(merged[i], shape.latent_dim,
                            out + (heads.begin + i) * shape.latent_dim);
  }
}

}  // namespace reprise::cpu
