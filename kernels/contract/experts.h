// Mixtures of experts.
#pragma once

#include "kernels/contract/dense.h"
#include "kernels/numerics/routing.h"

namespace reprise {

// One rank's part of a layer's experts, so that a backend can set memory aside for it.
struct ExpertShape {
  Routing routing;
  int hidden = 0;
  int ffn = 0;  // Of each expert: the columns of the rank's slices.
  int slices = 0;
};

// The feed-forward networks of one layer.
struct Experts {
  const Weight* gate_and_up = nullptr;  // kGated. Null if the rank's slices are all empty.
  const Weight* down = nullptr;         // kSliced.
  // [experts][2 * ffn], or null. It is added to the gate and to "up" before they are rounded.
  const Bf16* gate_and_up_bias = nullptr;
  // [experts][hidden], or null. It is added to the first slice's results after they are rounded.
  const Bf16* down_bias = nullptr;
};

// What a router has for each expert beside its row of weights. Either may be null.
struct RouterTerms {
  const float* bias = nullptr;
  const float* scales = nullptr;
};

// Shaped as the program's LayerShapes::experts says.
class ExpertOperations {
 public:
  virtual ~ExpertOperations() = default;

  // Chooses and weighs each row's experts, as kernels/numerics/routing.h defines. `logits` is
  // [rows][experts], and `choices` is [rows][chosen].
  virtual void Route(Matrix<float> logits, RouterTerms terms, Matrix<ExpertChoice> choices) = 0;

  // One part for each slice. A row's part is bf16(total). The total starts as that part of
  // `shared`, or as +0 if `shared.count` is 0. Then each of the row's choices, by rising id, makes
  // it fma(weight, y, total), where y is what MultiplyGated and MultiplySliced would make of the
  // row with that expert. `may_add` and `out` are as for MultiplySliced, and `out` may be where
  // `shared` is. No expert has a capacity, and the host never learns the choices, so the call can
  // be recorded and replayed.
  virtual Parts MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> choices,
                                const Experts& experts, Parts shared, bool may_add, Bf16* out) = 0;
};

}  // namespace reprise
