#pragma once

#include "kernels/cuda/latent/latent.h"

namespace reprise::cuda {

// Where a position of `row`'s sequence lies in the latent and index caches.
__device__ inline int CacheRowOf(const LatentContext& context, const RowView& row, int position) {
  const int page = __ldg(context.step->pages.data + row.first_page +
                         (position >> (__ffs(context.page_tokens) - 1)));
  return page * context.page_tokens + (position & (context.page_tokens - 1));
}

}  // namespace reprise::cuda
