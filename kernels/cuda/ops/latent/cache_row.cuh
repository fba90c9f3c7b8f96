// Where the kernels of latent attention find a row's keys and queries.
#pragma once

#include "kernels/cuda/ops/latent/latent.h"

namespace reprise::cuda {

// Where a position of `row`'s sequence lies in the latent and index caches.
__device__ inline int CacheRowOf(const LatentContext& context, const RowView& row, int position) {
  const int page = __ldg(context.step->pages.data + row.first_page +
                         (position >> (__ffs(context.page_tokens) - 1)));
  return page * context.page_tokens + (position & (context.page_tokens - 1));
}

__device__ inline int SelectedCount(const LatentContext& context, const RowView& row) {
  return min(context.shape.CandidateKeys(row.position), context.shape.index_topk);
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
