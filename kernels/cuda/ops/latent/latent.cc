#include "kernels/cuda/ops/latent/latent.h"

#include <algorithm>

#include "kernels/cuda/ops/attention/spans.h"

namespace reprise::cuda {

void LatentContext::LayOut(const ProgramSpec& spec, int multiprocessors, ScratchLayout& layout) {
  constexpr int kMostScores = 64 << 20;
  shape = *spec.shapes.latent;
  page_tokens = spec.page_tokens;
  max_context = spec.max_context;
  scored_rows = std::clamp(kMostScores / max_context, 1, spec.max_rows);
  layout.Place(scores, int64_t{scored_rows} * max_context);
  // Spans run apart only while there are fewer jobs, of two groups at most, than multiprocessors.
  layout.Place(partials, int64_t{multiprocessors} * 2 * kHeadGroup *
                             CeilDiv(shape.index_topk, kSelectionSpan) * PartialFloats(kLatentDim));
}

}  // namespace reprise::cuda
