// What Hopper's two kernels of latent attention have in common. A block's four warpgroups form a
// line: one gathers tiles of latents, one scores them, and two weigh them.
#pragma once

#include "kernels/cuda/device/wgmma.cuh"
#include "kernels/cuda/ops/latent/cache_row.cuh"

namespace reprise::cuda::latent_sm90 {

inline constexpr int kWeighers = 2;  // Warpgroups.
inline constexpr int kScorer = kWeighers;
inline constexpr int kThreads = (kWeighers + 2) * kGroupThreads;

// A tile of latents or of queries is a row of panels, each 64 dimensions wide.
static_assert(kSelectionTile == kGroupRows && kSelectionTile == kBoxColumns);
inline constexpr int kPanelBytes = kSelectionTile * BoxTile::kRowBytes;

// Some heads of one row, over the entries [begin, end) of its selection.
struct Job {
  int row;
  int first_head;
  RowView view;
  int begin;
  int end;
  int span;

  __device__ bool IsLastTile(int first) const { return first + kSelectionTile >= end; }
  __device__ bool EndsSpan(int first) const {
    return IsLastTile(first) || ((first + kSelectionTile) & (span - 1)) == 0;
  }
};

template <int kHeads, bool kSpansApart>
REPRISE_HOST_DEVICE int JobsOfRow(const LatentContext& context) {
  return CeilDiv(context.shape.heads, kHeads) * (kSpansApart ? context.most_spans : 1);
}

// Each `kBlocks` blocks have the same jobs. Runs nothing, and does not return, before the earlier
// kernels have finished.
template <int kHeads, bool kSpansApart, int kBlocks = 1, typename Run>
__device__ void ForEachJob(const LatentContext& context, const Run& run) {
  const DeviceSpan<RowView> rows = context.step->rows;
  const int head_blocks = CeilDiv(context.shape.heads, kHeads);
  const int row_jobs = JobsOfRow<kHeads, kSpansApart>(context);
  const int span = SelectionSpan(context.shape);
  // Through shuffles, from which the compiler learns that the loops do not diverge.
  const int jobs = __shfl_sync(kAllLanes, rows.size * row_jobs, 0);
  for (int job = blockIdx.x / kBlocks; job < jobs; job += gridDim.x / kBlocks) {
    const RowView view = rows.data[job / row_jobs];
    const int selected = __shfl_sync(kAllLanes, SelectedCount(context, view), 0);
    const int begin = kSpansApart ? job % row_jobs / head_blocks * span : 0;
    const int end = kSpansApart ? min(selected, begin + span) : selected;
    if (begin >= end) continue;
    AwaitEarlierKernels();
    run(Job{job / row_jobs, job % head_blocks * kHeads, view, begin, end, span});
  }
  AwaitEarlierKernels();
}

}  // namespace reprise::cuda::latent_sm90
