// The operations that treat each row on its own. See Operations for what each computes.
#pragma once

#include "kernels/contract/operations.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

inline constexpr int kMaxNormColumns = 32768;

struct Embedding {
  const StepView* step = nullptr;
  const Pick* previous_picks = nullptr;
  Matrix<const Bf16> table;
  TokenId first_token = 0;
  TokenId* token_log = nullptr;
  int page_tokens = 0;
  int vocabulary = 0;
  Matrix<Bf16> out;
};
cudaError_t LaunchEmbed(const Queue& queue, const Embedding& embedding);

cudaError_t LaunchScale(const Queue& queue, Matrix<Bf16> x, float factor);
cudaError_t LaunchScaleBySigmoid(const Queue& queue, Matrix<Bf16> gates, Gating gating, Parts x);
cudaError_t LaunchAddParts(const Queue& queue, Parts parts, Matrix<Bf16> out);
// Copies the first `count` columns. They and both matrices start on multiples of eight.
cudaError_t LaunchCopyColumns(const Queue& queue, Matrix<Bf16> x, int count, Matrix<Bf16> out);

struct Normalization {
  Parts parts;  // With none, `residual` is only read.
  Matrix<Bf16> residual;
  RmsNorm norm;
  Bf16* out = nullptr;
  // If not null, it gets `out` too, as LaunchRoundInputs would write it. Only if MayRound.
  std::byte* fp8_out = nullptr;
  int fp8_tile_rows = 0;

  // Rounding takes whole warps, of 32 vectors.
  bool MayRound() const { return norm.gain != nullptr && residual.columns % 256 == 0; }
};
cudaError_t LaunchAddAndNormalize(const Queue& queue, const Normalization& normalization);

cudaError_t LaunchCapLogits(const Queue& queue, Matrix<float> logits, float cap);
cudaError_t LaunchSpreadLogits(const Queue& queue, Matrix<float> logits, const int32_t* sources,
                               Matrix<float> out);

cudaError_t LaunchGatherOutputs(const Queue& queue, const StepView* step, Matrix<Bf16> x,
                                Matrix<Bf16> out);

struct StatePages {
  int page_tokens = 0;
  int count = 0;
};

cudaError_t LaunchRecallStates(const Queue& queue, const StepView* step, StatePages pages,
                               Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out);
cudaError_t LaunchKeepStates(const Queue& queue, const StepView* step, StatePages pages,
                             Matrix<Bf16> x, Bf16* states);

// The columns of `first` are a multiple of 4.
cudaError_t LaunchJoinColumns(const Queue& queue, Matrix<float> first, Matrix<float> out);

struct Rotation {
  const StepView* step = nullptr;
  KvLayout kv;
  HeadTransform transform;
  Matrix<Bf16> qkv;
  Bf16* cache = nullptr;
  int table = 0;
};
cudaError_t LaunchRotateAndStore(const Queue& queue, const Rotation& rotation);

}  // namespace reprise::cuda
