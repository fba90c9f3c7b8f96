#include "kernels/cuda/backend/program_context.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/cuda/backend/step_packer.h"
#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/dense/fp8_product.h"

namespace reprise::cuda {
namespace {

Status CheckAttentionShape(const AttentionShape& shape) {
  if (std::ranges::count(kHeadDims, shape.head_dim) == 0) {
    return Unimplemented("the CUDA backend has heads of {} dimensions, not of {}",
                         fmt::join(kHeadDims, ", "), shape.head_dim);
  }
  if (shape.group() > kDecodeRows) {
    return Unimplemented("the CUDA backend takes up to {} query heads for a KV head, not {}",
                         kDecodeRows, shape.group());
  }
  return OkStatus();
}

Status CheckLatentShape(const LatentShape& shape) {
  if (shape.latent_dim != kLatentDim || shape.rotary_dim != kRotaryDim ||
      (shape.selects_keys() && shape.index_dim != kIndexDim)) {
    return Unimplemented(
        "the CUDA backend has latent, rotary and index widths of {}, {} and {}, not {}, {} and {}",
        kLatentDim, kRotaryDim, kIndexDim, shape.latent_dim, shape.rotary_dim, shape.index_dim);
  }
  if (shape.plain_dim % kProductBlock != 0) {
    return Unimplemented("the CUDA backend needs a qk_nope_head_dim in multiples of {}, not {}",
                         kProductBlock, shape.plain_dim);
  }
  if (shape.index_topk > kMaxSelected) {
    return Unimplemented("the CUDA backend selects up to {} keys, not {}", kMaxSelected,
                         shape.index_topk);
  }
  return OkStatus();
}

Status CheckDeltaShape(const DeltaShape& shape) {
  if (shape.key_dim == kDeltaDim && shape.value_dim == kDeltaDim && shape.group <= kMaxDeltaGroup) {
    return OkStatus();
  }
  return Unimplemented(
      "the CUDA backend has linear attention with heads of {} dimensions and up to {} value heads "
      "for a key head, not with {} by {} and {}",
      kDeltaDim, kMaxDeltaGroup, shape.key_dim, shape.value_dim, shape.group);
}

int64_t Fp8ScratchBytes(const ProgramSpec& spec, int widest_inputs) {
  const int64_t dense = Fp8InputBytes(spec.max_rows, /*groups=*/1, widest_inputs);
  if (!spec.shapes.experts || widest_inputs == 0) return dense;
  const ExpertShape& shape = *spec.shapes.experts;
  return std::max(dense, Fp8InputBytes(int64_t{spec.max_rows} * shape.routing.chosen,
                                       shape.routing.experts, std::max(shape.hidden, shape.ffn)));
}

}  // namespace

Status CheckSupported(const LayerShapes& shapes) {
  if (shapes.experts && shapes.experts->routing.experts > kMaxExperts) {
    return Unimplemented("the CUDA backend takes up to {} experts, not {}", kMaxExperts,
                         shapes.experts->routing.experts);
  }
  if (shapes.delta) RETURN_IF_ERROR(CheckDeltaShape(*shapes.delta));
  if (shapes.latent) RETURN_IF_ERROR(CheckLatentShape(*shapes.latent));
  for (const AttentionShape& shape : shapes.attention) RETURN_IF_ERROR(CheckAttentionShape(shape));
  if (shapes.attention.size() > kMaxAttentionShapes) {
    return Unimplemented("the CUDA backend takes up to {} shapes of attention, not {}",
                         kMaxAttentionShapes, shapes.attention.size());
  }
  return OkStatus();
}

int64_t ProgramContext::LayOut(const AttentionPlanner& planner, std::byte* base) {
  int64_t slot_floats = 0;
  int64_t merged_row_floats = 0;
  int64_t widened_elements = 0;
  for (const AttentionShape& shape : spec.shapes.attention) {
    slot_floats = std::max<int64_t>(slot_floats, shape.heads * PartialFloats(shape.head_dim));
    widened_elements = std::max(widened_elements, WidenedLayout(spec, shape).layer_elements());
    if (MergesInDeviceMemory(shape.head_dim)) {
      merged_row_floats = std::max<int64_t>(merged_row_floats, shape.head_dim);
    }
  }
  ScratchLayout layout(base);
  layout.Place(packed_step, PackedStepBytes(spec, planner));
  layout.Place(partials, planner.slots() * slot_floats);
  layout.Place(merged, queue.multiprocessors * kPrefillRows * merged_row_floats);
  layout.Place(jobs_taken, 1);
  layout.Place(widened, widened_elements);
  layout.Place(scores, int64_t{spec.max_outputs} * spec.vocabulary);
  layout.Place(picks, spec.most_outputs());
  layout.Place(fp8_x, Fp8ScratchBytes(spec, widest_fp8_inputs));
  layout.Place(fp8_sums, widest_fp8_inputs > 0 ? queue.multiprocessors * kFp8SumBytes : 0);
  if (spec.adapter_bytes > 0) {
    layout.Place(shrunk, int64_t{spec.max_rows} * kShrunkVectors * kMaxAdapterRank);
    layout.Place(shrink_progress, 1);
  }
  if (spec.shapes.experts) experts.LayOut(spec, layout);
  if (spec.shapes.delta) delta.LayOut(spec, layout);
  if (spec.shapes.latent) latent.LayOut(spec, queue.multiprocessors, layout);
  latent.step = step();
  return layout.bytes();
}

}  // namespace reprise::cuda
