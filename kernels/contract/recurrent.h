// State that one position of a sequence hands to the next.
#pragma once

#include "kernels/contract/delta.h"
#include "kernels/contract/tensor.h"
#include "kernels/numerics/bf16.h"

namespace reprise {

// A page keeps the hidden states of this many of its positions, each in place of the one so many
// before it. They lie as [kStatesPerPage][pages][columns], a position's at its remainder.
inline constexpr int kStatesPerPage = 8;

// Which of a row's gates an element takes: that in its own column, or the first.
enum class Gating { kByColumn, kByRow };

class RecurrentOperations {
 public:
  virtual ~RecurrentOperations() = default;

  // Gives each row the state of the position before its own: from `x` if that position is the
  // step's row before, else from `states`. Position 0 gets zeros.
  virtual void RecallStates(Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) = 0;

  // Copies each row into `states`. Of rows that share a place, the latest position stays.
  virtual void KeepStates(Matrix<Bf16> x, Bf16* states) = 0;

  // Gated DeltaNet, from and to the states that StepPlan::states names. Each channel is convolved
  // with its three earlier rows and goes through SiLU. Then a key k is scaled to length 1, and a
  // query q to 1 / sqrt(key_dim), with kUnitLengthEpsilon added to the squares. A value head has a
  // matrix S, and at each position
  //
  //   S = exp(-exp(log_rate) softplus(a + rate_bias)) S
  //   S = S + sigmoid(b) k^T (v - k S)
  //   out = bf16(norm(q S) * SiLU(gate))
  //
  // S is fp32. A backend may rearrange this within a block of kStateBlock positions, and may round
  // the factors of its matrix products to bf16. `out` is [rows][key_heads * group * value_dim].
  virtual void ApplyDeltaRule(const DeltaLayer& layer, Matrix<Bf16> out) = 0;

  // x = bf16(x * sigmoid(gate)), in each part.
  virtual void ScaleBySigmoid(Matrix<Bf16> gates, Gating gating, Parts x) = 0;
};

}  // namespace reprise
