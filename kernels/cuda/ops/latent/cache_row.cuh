// Where the kernels of latent attention find a row's keys and queries.
#pragma once

#include "kernels/cuda/device/fp8_cache.cuh"
#include "kernels/cuda/ops/attention/spans.h"
#include "kernels/cuda/ops/latent/latent.h"

namespace reprise::cuda {

// Where a position of `row`'s sequence lies in the latent and index caches.
__device__ inline int CacheRowOf(const LatentContext& context, const RowView& row, int position) {
  const int page = __ldg(context.step->pages.data + row.first_page +
                         (position >> (__ffs(context.page_tokens) - 1)));
  return page * context.page_tokens + (position & (context.page_tokens - 1));
}

__device__ inline int SelectedCount(const LatentContext& context, const RowView& row) {
  const int candidates = context.shape.CandidateKeys(row.position);
  return context.shape.selects_keys() ? min(candidates, context.shape.index_topk) : candidates;
}

// The position at `entry` of a row's selection.
__device__ inline int SelectedKey(const LatentShape& shape, const LatentAttention& attention,
                                  int row, int entry) {
  if (!shape.selects_keys()) return shape.first_key + entry;
  return attention.selection[int64_t{row} * shape.index_topk + entry];
}

// Where one span of one head leaves its result, if spans run apart.
__device__ inline float* PartialOf(const LatentContext& context, int row, int head, int span) {
  const int64_t index = (int64_t{row} * context.shape.heads + head) * context.most_spans + span;
  return context.partials + index * PartialFloats(kLatentDim);
}

// Where a row of an FP8 cache has its groups, in bytes from the cache's start.
struct Fp8Place {
  __device__ Fp8Place(RowGroups groups, int page_tokens, int cache_row)
      : groups(groups),
        page_tokens(page_tokens),
        slot(cache_row & (page_tokens - 1)),
        page(int64_t{cache_row - slot} * groups.RowElements(KvFormat::kFp8) * sizeof(Bf16)) {}

  __device__ int64_t Codes(int group) const {
    return page + groups.CodesAt(page_tokens, slot, group);
  }
  __device__ int64_t Exponent(int group) const {
    return page + groups.ExponentAt(page_tokens, slot, group);
  }

  RowGroups groups;
  int page_tokens;
  int slot;
  int64_t page;
};

// Brings a cached row of groups `kFirst` and `kSecond` wide into shared memory, as bf16. Eight
// threads share it: of each panel of 64 dimensions, this one puts a vector at `place(panel)`. From
// bf16 that only starts copies. A row that is not `present` may arrive as any finite numbers.
template <int kFirst, int kSecond, typename Place>
__device__ void FetchRow(const LatentContext& context, const Bf16* cache, int cache_row,
                         bool present, const Place& place) {
  constexpr int kPanelDims = 8 * kVectorElements;
  constexpr int kPanels = (kFirst + kSecond) / kPanelDims;
  const int own_dim = threadIdx.x % 8 * kVectorElements;
  if (context.shape.format == KvFormat::kBf16) {
    const Bf16* source = cache + int64_t{cache_row} * (kFirst + kSecond) + own_dim;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      CopyVectorAsync(source + panel * kPanelDims, present, place(panel));
    }
    return;
  }
  const Fp8Place row({kFirst, kSecond}, context.page_tokens, cache_row);
  const auto* bytes = reinterpret_cast<const uint8_t*>(cache);
  const uint32_t exponents = __ldcg(reinterpret_cast<const uint16_t*>(bytes + row.Exponent(0)));
  uint2 codes[kPanels];
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    const int group = panel * kPanelDims >= kFirst;
    codes[panel] = __ldcg(reinterpret_cast<const uint2*>(bytes + row.Codes(group) + own_dim +
                                                         panel * kPanelDims - group * kFirst));
  }
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    const Bf16Pair f = SameFactors(panel * kPanelDims >= kFirst ? exponents >> 8 : exponents);
    const auto [low, high] = codes[panel];
    *PointerTo<uint4>(place(panel)) = {
        WidenCodes(low, TwoCodes(0, 1), f), WidenCodes(low, TwoCodes(2, 3), f),
        WidenCodes(high, TwoCodes(0, 1), f), WidenCodes(high, TwoCodes(2, 3), f)};
  }
}

// The two parts of a head's query, which meet the latent and the rotary key.
__device__ inline const Bf16* AbsorbedQuery(const LatentShape& shape,
                                            const LatentAttention& attention, int row, int head) {
  return attention.absorbed + (int64_t{row} * shape.heads + head) * kLatentDim;
}
__device__ inline const Bf16* RotaryQuery(const LatentShape& shape,
                                          const LatentAttention& attention, int row, int head) {
  return attention.queries.data + int64_t{row} * attention.queries.columns +
         head * shape.query_dim() + shape.plain_dim;
}

}  // namespace reprise::cuda
