// The indexer's second half: from each row's scores to its selection.
#pragma once

#include "kernels/cuda/ops/latent/latent.h"

namespace reprise::cuda {

// Rows [first, end) of the step. Row `first` has the first row of the scores.
struct Wave {
  int first;
  int end;
};

// Lists each row's best keys, as RankOf orders them, by rising position. The scores of a row with
// no more candidates than index_topk are not read.
cudaError_t LaunchSelectBest(const Queue& queue, const LatentContext& context, int32_t* selections,
                             Wave wave);

}  // namespace reprise::cuda
