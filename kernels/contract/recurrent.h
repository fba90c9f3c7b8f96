// State that one position of a sequence hands to the next.
#pragma once

#include "kernels/contract/tensor.h"
#include "kernels/numerics/bf16.h"

namespace reprise {

// A page keeps the hidden states of this many of its positions, each in place of the one so many
// before it. They lie as [kStatesPerPage][pages][columns], a position's at its remainder.
inline constexpr int kStatesPerPage = 8;

class RecurrentOperations {
 public:
  virtual ~RecurrentOperations() = default;

  // Gives each row the state of the position before its own: from `x` if that position is the
  // step's row before, else from `states`. Position 0 gets zeros.
  virtual void RecallStates(Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) = 0;

  // Copies each row into `states`. Of rows that share a place, the latest position stays.
  virtual void KeepStates(Matrix<Bf16> x, Bf16* states) = 0;
};

}  // namespace reprise
