// The operations that a model is written in: one small contract for each area.
//
// Every operation is row-invariant: the bits of a result row depend on that row's inputs, its
// absolute position and the model's shape, never on the other rows, their number, the page size or
// the thread count. Each backend fixes its own order of sums; the rounding points below are common
// to all. "bf16(x)" rounds to nearest even, and all else is fp32.
#pragma once

#include "kernels/contract/attention.h"
#include "kernels/contract/collective.h"
#include "kernels/contract/dense.h"
#include "kernels/contract/experts.h"
#include "kernels/contract/latent.h"
#include "kernels/contract/recurrent.h"
#include "kernels/contract/sampling.h"
#include "kernels/contract/step_plan.h"

namespace reprise {

// One step of one program. Calls take effect in order, perhaps later; a failure is reported by
// Program::Launch or Program::Await. Inputs and outputs do not overlap unless a comment says so.
class Operations : public DenseOperations,
                   public AttentionOperations,
                   public LatentOperations,
                   public ExpertOperations,
                   public RecurrentOperations,
                   public CollectiveOperations,
                   public SamplingOperations {
 public:
  // The step's rows and outputs, perhaps rounded up. Rows past the real ones hold anything, and
  // reach neither the cache nor a real row.
  virtual int rows() const = 0;
  virtual int outputs() const = 0;
};

}  // namespace reprise
