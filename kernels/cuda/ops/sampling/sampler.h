#pragma once

#include "kernels/contract/tensor.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

struct Sampling {
  const StepView* step = nullptr;
  Matrix<float> logits;
  int first_output = 0;  // That of the first row of logits.
  int vocabulary = 0;
  const TokenId* token_log = nullptr;
  int page_tokens = 0;
  float* scores = nullptr;  // Scratch, [logits.rows][vocabulary].
  Pick* picks = nullptr;
};

// Picks as kernels/numerics/sampling.h defines, with the same bits as the host.
cudaError_t LaunchSampler(const Queue& queue, const Sampling& sampling);

// As ProgramSpec::pick_log says. It is a kernel of its own because penalties read that log.
cudaError_t LaunchLogPicks(const Queue& queue, const StepView* step, const Pick* picks,
                           TokenId* token_log, int page_tokens);

}  // namespace reprise::cuda
