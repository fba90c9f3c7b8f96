#include "kernels/cuda/ops/latent/latent.h"

#include <algorithm>

#include "kernels/cuda/ops/attention/spans.h"

namespace reprise::cuda {

void LatentContext::LayOut(const ProgramSpec& spec, int multiprocessors, ScratchLayout& layout) {
  constexpr int kMostScores = 64 << 20;
  constexpr int kMostSlots = 128 << 10;  // 270 MB.
  shape = *spec.shapes.latent;
  page_tokens = spec.page_tokens;
  max_context = spec.max_context;
  score_columns = CeilDiv(max_context, kScoreVector) * kScoreVector;
  scored_rows = std::clamp(kMostScores / max_context, 1, spec.max_rows);
  if (shape.selects_keys()) layout.Place(scores, int64_t{scored_rows} * score_columns);
  most_spans = CeilDiv(shape.selects_keys() ? shape.index_topk : max_context, SelectionSpan(shape));
  // Spans run apart only while there are fewer jobs, of two groups at most, than multiprocessors.
  partial_slots = std::min(kMostSlots, multiprocessors * 2 * kHeadGroup * most_spans);
  layout.Place(partials, int64_t{partial_slots} * PartialFloats(kLatentDim));
}

}  // namespace reprise::cuda
