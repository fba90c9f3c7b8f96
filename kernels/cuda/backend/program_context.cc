#include "kernels/cuda/backend/program_context.h"

#include <algorithm>

#include "kernels/cuda/backend/step_packer.h"
#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/dense/fp8_product.h"

namespace reprise::cuda {
namespace {

Status CheckAttentionShape(const AttentionShape& shape) {
  if (shape.window != kNoWindow) return Unimplemented("the CUDA backend does not have windows");
  if (shape.head_dim != 64 && shape.head_dim != 128) {
    return Unimplemented("the CUDA backend has heads of 64 and 128 dimensions, not of {}",
                         shape.head_dim);
  }
  if (shape.group() > kDecodeRows) {
    return Unimplemented("the CUDA backend takes up to {} query heads for a KV head, not {}",
                         kDecodeRows, shape.group());
  }
  return OkStatus();
}

Status CheckLatentShape(const LatentShape& shape) {
  if (!shape.selects_keys()) {
    return Unimplemented("the CUDA backend does not have latent attention without an indexer");
  }
  if (shape.index_turns_halves) {
    return Unimplemented("the CUDA backend does not have DeepSeek-V3.2's rotation of index heads");
  }
  if (shape.latent_dim != kLatentDim || shape.rotary_dim != kRotaryDim ||
      shape.index_dim != kIndexDim) {
    return Unimplemented(
        "the CUDA backend has latent, rotary and index widths of {}, {} and {}, not {}, {} and {}",
        kLatentDim, kRotaryDim, kIndexDim, shape.latent_dim, shape.rotary_dim, shape.index_dim);
  }
  if (shape.plain_dim % kProductBlock != 0) {
    return Unimplemented("the CUDA backend needs a qk_nope_head_dim in multiples of {}, not {}",
                         kProductBlock, shape.plain_dim);
  }
  if (shape.index_heads > kMaxIndexHeads || shape.index_topk > kMaxSelected) {
    return Unimplemented("the CUDA backend takes up to {} index heads and {} keys, not {} and {}",
                         kMaxIndexHeads, kMaxSelected, shape.index_heads, shape.index_topk);
  }
  return OkStatus();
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
  if (shapes.experts && shapes.experts->routing.groups > 1) {
    return Unimplemented("the CUDA backend does not have experts in groups (n_group)");
  }
  if (shapes.latent) RETURN_IF_ERROR(CheckLatentShape(*shapes.latent));
  for (const AttentionShape& shape : shapes.attention) RETURN_IF_ERROR(CheckAttentionShape(shape));
  if (shapes.attention.size() > 1) {
    return Unimplemented("the CUDA backend needs one shape of attention in all layers, not {}",
                         shapes.attention.size());
  }
  return OkStatus();
}

int64_t ProgramContext::LayOut(const AttentionPlanner& planner, std::byte* base) {
  const AttentionShape& attention = planner.shape();
  ScratchLayout layout(base);
  layout.Place(packed_step, PackedStepBytes(spec, planner));
  layout.Place(partials,
               int64_t{planner.slots()} * attention.heads * PartialFloats(attention.head_dim));
  layout.Place(scores, int64_t{spec.max_outputs} * spec.vocabulary);
  layout.Place(picks, spec.max_outputs);
  layout.Place(fp8_x, Fp8ScratchBytes(spec, widest_fp8_inputs));
  if (spec.shapes.experts) experts.LayOut(spec, layout);
  if (spec.shapes.latent) latent.LayOut(spec, queue.multiprocessors, layout);
  latent.step = step();
  return layout.bytes();
}

}  // namespace reprise::cuda
