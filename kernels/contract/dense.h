// Operations on rows that need nothing of their sequence: embeddings, norms and products.
#pragma once

#include <array>

#include "common/base/token.h"
#include "kernels/contract/tensor.h"
#include "kernels/contract/weight.h"

namespace reprise {

// `count` matrices shaped like `first`, one after another in memory. Their sum is bf16(the parts
// added in order), or with a bias, bf16(that + the bias).
struct Parts {
  Matrix<Bf16> first;
  int count = 1;
  const Bf16* bias = nullptr;  // One row for all. Only AddParts and AddAndNormalize take it.
  // Nothing will read the parts after AddAndNormalize, nor the scratch that they were made from. It
  // may then leave anything in both.
  bool disposable = false;
  std::array<Matrix<Bf16>, 2> made_from = {};

  Matrix<Bf16> operator[](int part) const {
    return {first.data + part * first.size(), first.rows, first.columns};
  }
};

// Root-mean-square normalisation: y = bf16(x / sqrt(mean(x^2) + epsilon) * gain).
struct RmsNorm {
  const Bf16* gain = nullptr;  // If it is null there is no norm, and y = x.
  float epsilon = 0;
  bool adds_one = false;  // The gain is 1 + `gain`, in fp32.
};

// Far below any real logit, and finite under any penalty and temperature.
inline constexpr float kAbsentLogit = -30'000;

class DenseOperations {
 public:
  virtual ~DenseOperations() = default;

  // Looks each row's token up in `table`, whose first row is token `first_token`; a token outside
  // the table gives zeros. Also records the token in `token_log`, [pages][page_tokens], at its
  // position's slot: a page carries its own tokens, so penalties need no other state. A placeholder
  // past the vocabulary is recorded as id 0.
  virtual void Embed(const Weight& table, TokenId first_token, TokenId* token_log,
                     Matrix<Bf16> out) = 0;

  // x = bf16(x * factor).
  virtual void Scale(Matrix<Bf16> x, float factor) = 0;

  // out = the sum of the parts. Like AddAndNormalize, it may be given a block of rows.
  virtual void AddParts(Parts parts, Matrix<Bf16> out) = 0;

  // Copies `count` columns of `x`, from `first` on, to those of `out` from `out_first` on.
  virtual void CopyColumns(Matrix<Bf16> x, int first, int count, Matrix<Bf16> out,
                           int out_first) = 0;

  // Gives the bits that AddAndNormalize gives for the same residual.
  virtual void Normalize(Matrix<Bf16> x, const RmsNorm& norm, Matrix<Bf16> out) = 0;

  // residual = bf16(residual + the sum of the parts), then out = norm(residual).
  // Touches no row past those that the matrices have, which may be a block of the step's.
  virtual void AddAndNormalize(Parts parts, Matrix<Bf16> residual, const RmsNorm& norm,
                               Matrix<Bf16> out) = 0;

  // out = bf16(W x).
  virtual void Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) = 0;

  // out = bf16(f(bf16(gate x)) * bf16(up x)), where f is the weight's activation. `scratch` holds
  // twice as much as `out`. If the next operation is a product of `out`, nothing else may read it.
  virtual void MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* scratch,
                             Matrix<Bf16> out) = 0;

  // One part for each slice: bf16(the slice's columns of W times the same columns of x). `out`
  // has room for them all. With `may_add`, which says that no other rank holds a slice, the backend
  // may instead return the single part that AddAndNormalize would have made of them. If the next
  // operation is AddAndNormalize of the parts, nothing else may read them.
  virtual Parts MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool may_add, Bf16* out) = 0;

  // out = W x, not rounded.
  virtual void MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) = 0;

  // Each logit becomes SoftCapped(logit, cap), as kernels/numerics/soft_cap.h defines.
  virtual void CapLogits(Matrix<float> logits, float cap) = 0;

  // Column c of `out` is column `sources[c]` of `logits`, or kAbsentLogit if that is negative.
  virtual void SpreadLogits(Matrix<float> logits, const int32_t* sources, Matrix<float> out) = 0;

  // Copies the row of each of the step's outputs. `out` has outputs() rows.
  virtual void GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) = 0;
};

}  // namespace reprise
