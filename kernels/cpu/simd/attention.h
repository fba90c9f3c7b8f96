// Attention over one span of keys, and the merging of spans.
#pragma once

#include "kernels/cpu/simd/tile.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

// The start of the values of `position`, which is even, or of its keys, if it starts a strip.
inline const Bf16* CachedAt(const HeadCache& cache, KvPart part, int position) {
  const int slot = position & (cache.page_tokens - 1);
  return cache.first_block +
         cache.pages[position >> std::countr_zero(static_cast<unsigned>(cache.page_tokens))] *
             cache.page_stride +
         (part == KvPart::kKey
              ? cache.page_tokens * cache.value_dim + KeyIndex(cache.key_dim, slot, 0)
              : ValueIndex(cache.value_dim, slot, 0));
}

// A tile of queries and the keys of one span that the last of them sees.
struct SpanTile {
  int rows = 0;
  int first_key = 0;
  int keys = 0;
};

inline void ScoreKeys(const Factor* queries, const HeadCache& cache, const SpanTile& tile,
                      float* scores) {
  for (int key = 0; key < tile.keys; key += kPanelWidth) {
    const int position = tile.first_key + key;
    const Bf16* left = CachedAt(cache, KvPart::kKey, position);
    // The next strip's page may not exist.
    const Bf16* right = key + kStripWidth < tile.keys
                            ? CachedAt(cache, KvPart::kKey, position + kStripWidth)
                            : left;
    AddTile({.x = queries,
             .terms = cache.key_dim,
             .strips = {left, right},
             .line_stride = kStripLine,
             .sums = scores + key,
             .sums_stride = kSpanKeys,
             .prefetch = key + kPanelWidth < tile.keys
                             ? CachedAt(cache, KvPart::kKey, position + kPanelWidth)
                             : CachedAt(cache, KvPart::kValue, tile.first_key),
             .prefetch_step = kPanelLineBytes},
            tile.rows);
  }
}

// Sets one row of factors to the odds of the first `seen` keys, rounded to bf16, and then zeros.
inline void WeighKeys(float* scores, int seen, int keys, float scale, Factor* odds, Softmax& out) {
  const int padded = RoundUp(keys, WideSum::kWidth);
  std::fill(scores + seen, scores + padded, -INFINITY);
  Floats highest = Splat(-INFINITY);
  for (int i = 0; i < padded; i += kLanes) highest = Higher(Load(scores + i), highest);
  highest = Splat(HighestLane(highest));
  WideSum total{};
  for (int i = 0; i < padded; i += kLanes) {
    const Floats rounded = RoundedNumbers(Exp2((Load(scores + i) - highest) * scale));
    total.vectors[i / kLanes % WideSum::kVectors] += rounded;
    StoreFactors(rounded, odds + FactorIndex(0, i));
  }
  out.highest = highest[0];
  out.total = Total(total);
}

// Adds the last of an odd number of values. The slot that it is paired with may be unwritten, and
// hold a NaN that a factor of 0 would not hide.
inline void AddLoneValue(const Factor* odds, const HeadCache& cache, const SpanTile& tile,
                         Softmax* out) {
  const Bf16* values = CachedAt(cache, KvPart::kValue, tile.first_key + tile.keys - 1);
  for (int dim = 0; dim < cache.value_dim; dim += kPanelWidth) {
    alignas(64) Bf16 line[kPanelLine] = {};
    for (int i = 0; i < std::min(kPanelWidth, cache.value_dim - dim); ++i) {
      line[2 * i] = values[2 * (dim + i)];
    }
    AddTile({.x = odds + FactorIndex(0, tile.keys - 1),
             .terms = 1,
             .strips = {line, line + kStripLine},
             .sums = &out->sums[dim],
             .sums_stride = sizeof(Softmax) / sizeof(float),
             .from_zero = false,
             .prefetch = line},
            tile.rows);
  }
}

inline void SumValues(const Factor* odds, const HeadCache& cache, const SpanTile& tile,
                      Softmax* out) {
  const int value_dim = cache.value_dim;
  for (int key = 0; key < tile.keys; key += cache.page_tokens) {
    const Bf16* values = CachedAt(cache, KvPart::kValue, tile.first_key + key);
    const int next_key = key + cache.page_tokens < tile.keys ? key + cache.page_tokens : key;
    const Bf16* next = CachedAt(cache, KvPart::kValue, tile.first_key + next_key);
    for (int dim = 0; dim < value_dim; dim += kPanelWidth) {
      const Bf16* left = values + 2 * dim;
      AddTile({.x = odds + FactorIndex(0, key),
               .terms = std::min(cache.page_tokens, tile.keys - key) / 2 * 2,
               .strips = {left, dim + kStripWidth < value_dim ? left + kStripLine : left},
               .line_stride = 2 * value_dim,
               .sums = &out->sums[dim],
               .sums_stride = sizeof(Softmax) / sizeof(float),
               .from_zero = key == 0,
               .prefetch = next + dim * cache.page_tokens,
               .prefetch_step = kPanelLineBytes},
              tile.rows);
    }
  }
  if (tile.keys % 2 != 0) AddLoneValue(odds, cache, tile, out);
}

inline void AttendSpan(const Bf16* queries, std::span<const int> positions, const HeadCache& cache,
                       int span, Softmax* out) {
  alignas(64) float scores[kTileRows][kSpanKeys];
  alignas(64) Factor odds[FactorCount(kSpanKeys)];
  alignas(64) Factor factors[FactorCount(kMaxKeyDim)];
  const int first_key = span * kSpanKeys;
  const auto count = static_cast<int>(positions.size());
  for (int first = 0; first < count; first += kTileRows) {
    const int rows = std::min(kTileRows, count - first);
    const SpanTile tile{rows, first_key,
                        std::min(kSpanKeys, positions[first + rows - 1] + 1 - first_key)};
    PackFactors(queries + first * cache.key_dim, cache.key_dim, rows, cache.key_dim, factors);
    ScoreKeys(factors, cache, tile, scores[0]);
    for (int row = 0; row < rows; ++row) {
      const int seen = std::min(kSpanKeys, positions[first + row] + 1 - first_key);
      // Keys before the window get odds of 0, so each sum keeps its order.
      const int first_seen = std::max(cache.first_key, positions[first + row] + 1 - cache.window);
      std::fill_n(scores[row], std::max(0, first_seen - first_key), -INFINITY);
      WeighKeys(scores[row], seen, tile.keys, cache.score_scale, odds + FactorIndex(row, 0),
                out[first + row]);
    }
    SumValues(odds, cache, tile, out + first);
  }
}

inline void MergeSpan(const Softmax& next, const HeadCache& cache, Softmax& so_far) {
  const float highest = std::max(so_far.highest, next.highest);
  const float scale = cache.score_scale;
  const Floats old_share = Exp2(Splat((so_far.highest - highest) * scale));
  const Floats new_share = Exp2(Splat((next.highest - highest) * scale));
  so_far.highest = highest;
  so_far.total = Fma(Splat(next.total), new_share, so_far.total * old_share)[0];
  for (int i = 0; i < cache.value_dim; i += kLanes) {
    Store(Fma(Load(&next.sums[i]), new_share, Load(&so_far.sums[i]) * old_share), &so_far.sums[i]);
  }
}

inline void FinishSoftmax(const Softmax& all, int value_dim, Bf16* out) {
  const float scale = 1.0F / all.total;
  // A key past the position adds a zero of either sign to a sum, which can turn -0 into +0. Adding
  // +0 here does so always.
  for (int i = 0; i < value_dim; i += kLanes) {
    Store(Load(&all.sums[i]) * scale + 0.0F, out + i, value_dim - i);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
