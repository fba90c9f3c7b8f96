// The operations that a model is written in.
//
// Every operation is row-invariant: the bits of a result row depend on that row's inputs, its
// absolute position and the model's shape, never on the other rows, their number, the page size or
// the thread count. Each backend fixes its own order of sums; the rounding points below are common
// to all. "bf16(x)" rounds to nearest even, and all else is fp32.
#pragma once

#include "kernels/contract/communicator.h"
#include "kernels/contract/step_plan.h"
#include "kernels/contract/tensor.h"
#include "kernels/contract/weight.h"

namespace reprise {

// `count` matrices shaped like `first`, one after another in memory.
struct Parts {
  Matrix<Bf16> first;
  int count = 1;

  Matrix<Bf16> operator[](int part) const {
    return {first.data + part * first.size(), first.rows, first.columns};
  }
};

// Root-mean-square normalisation: y = bf16(x / sqrt(mean(x^2) + epsilon) * gain).
struct RmsNorm {
  const Bf16* gain = nullptr;
  float epsilon = 0;
};

// What happens to a row of the fused projection on its way to attention, in this order, with no
// rounding until the end.
struct HeadTransform {
  const Bf16* bias = nullptr;  // [qkv_columns], or null.
  RmsNorm query_norm;          // Over each head. Skipped if the gain is null.
  RmsNorm key_norm;
  // [max_context][head_dim]: a position's cosines, then its sines. Queries and keys turn element i
  // with element i + head_dim / 2: (u, v) becomes (u cos - v sin, v cos + u sin).
  const float* rotary_table = nullptr;
};

// What happens to a row of the fused projection on its way to latent attention. Each of its parts
// is rounded once, at the end.
struct LatentTransform {
  RmsNorm query_norm;
  RmsNorm latent_norm;
  // The index key's LayerNorm, which first subtracts the mean. Unused without an index cache.
  const Bf16* index_gain = nullptr;
  const Bf16* index_bias = nullptr;
  float index_epsilon = 0;
  // [max_context][rotary_dim], as in HeadTransform. But here element 2i turns with element 2i + 1.
  const float* rotary_table = nullptr;
};

// The feed-forward networks of one layer, shaped as ProgramSpec::experts says.
struct Experts {
  const Weight* gate_and_up = nullptr;  // kGated. Null if the rank's slices are all empty.
  const Weight* down = nullptr;         // kSliced.
};

// A page keeps the hidden states of this many of its positions, each in place of the one so many
// before it. They lie as [kStatesPerPage][pages][columns], a position's at its remainder.
inline constexpr int kStatesPerPage = 8;

// One step of one program. Calls take effect in order, perhaps later; a failure is reported by
// Program::Launch or Program::Await. Inputs and outputs do not overlap unless a comment says so.
class Operations {
 public:
  virtual ~Operations() = default;

  // The step's rows and outputs, perhaps rounded up. Rows past the real ones hold anything, and
  // reach neither the cache nor a real row.
  virtual int rows() const = 0;
  virtual int outputs() const = 0;

  // Looks each row's token up in `table`, whose first row is token `first_token`; a token outside
  // the table gives zeros. Also records the token in `token_log`, [pages][page_tokens], at its
  // position's slot: a page carries its own tokens, so penalties need no other state.
  virtual void Embed(const Weight& table, TokenId first_token, TokenId* token_log,
                     Matrix<Bf16> out) = 0;

  // Gives the bits that AddAndNormalize gives for the same residual.
  virtual void Normalize(Matrix<Bf16> x, const RmsNorm& norm, Matrix<Bf16> out) = 0;

  // residual = bf16(residual + bf16(the parts added in order)), then out = norm(residual).
  // Touches no row past those that the matrices have, which may be a block of the step's.
  virtual void AddAndNormalize(Parts parts, Matrix<Bf16> residual, const RmsNorm& norm,
                               Matrix<Bf16> out) = 0;

  // out = bf16(W x).
  virtual void Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) = 0;

  // out = bf16(silu(bf16(gate x)) * bf16(up x)). `scratch` holds twice as much as `out`.
  virtual void MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* scratch,
                             Matrix<Bf16> out) = 0;

  // One part for each slice: bf16(the slice's columns of W times the same columns of x). `out`
  // has room for them all. With `may_add`, which says that no other rank holds a slice, the backend
  // may instead return the single part that AddAndNormalize would have made of them.
  virtual Parts MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool may_add, Bf16* out) = 0;

  // out = W x, not rounded.
  virtual void MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) = 0;

  // Chooses and weighs each row's experts, as kernels/numerics/routing.h defines. `logits` is
  // [rows][experts], `bias` is [experts] or null, and `choices` is [rows][chosen].
  virtual void Route(Matrix<float> logits, const float* bias, Matrix<ExpertChoice> choices) = 0;

  // One part for each slice. A row's part is bf16(total). The total starts as that part of
  // `shared`, or as +0 if `shared.count` is 0. Then each of the row's choices, by rising id, makes
  // it fma(weight, y, total), where y is what MultiplyGated and MultiplySliced would make of the
  // row with that expert. `may_add` and `out` are as for MultiplySliced, and `out` may be where
  // `shared` is. No expert has a capacity, and the host never learns the choices, so the call can
  // be recorded and replayed.
  virtual Parts MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> choices,
                                const Experts& experts, Parts shared, bool may_add, Bf16* out) = 0;

  // Transforms the queries of `qkv` in place, and its keys and values into `layer_cache`.
  virtual void RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                              Bf16* layer_cache) = 0;

  // Causal attention, scaled by 1 / sqrt(head_dim), of the queries in `qkv` over `layer_cache`,
  // which already holds this step's rows. `out` is [rows][heads * head_dim].
  virtual void Attend(Matrix<Bf16> qkv, const Bf16* layer_cache, Matrix<Bf16> out) = 0;

  // Copies the row of each of the step's outputs. `out` has outputs() rows.
  virtual void GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) = 0;

  // Gives each row the state of the position before its own: from `x` if that position is the
  // step's row before, else from `states`. Position 0 gets zeros.
  virtual void RecallStates(Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) = 0;

  // Copies each row into `states`. Of rows that share a place, the latest position stays.
  virtual void KeepStates(Matrix<Bf16> x, Bf16* states) = 0;

  // Runs `transfer`, unless the backend is only looking the forward pass over.
  virtual void Exchange(Communicator& communicator, const Transfer& transfer) = 0;

  // Fills `out` with matrices side by side. They are shaped like `first`, and follow it in memory.
  virtual void JoinColumns(Matrix<float> first, Matrix<float> out) = 0;

  // Makes the step's picks, as kernels/numerics/sampling.h defines. Leaves `logits` as it is.
  virtual void Sample(Matrix<float> logits, const TokenId* token_log) = 0;

  // The operations of latent attention, shaped as ProgramSpec::latent says.

  // A row of `x` is [query_rank | latent_dim | rotary_dim], and then [index_dim] unless
  // `index_cache` is null. `query` gets the first part, normalised. The latent cache gets the
  // second, normalised, and the third, rotated. The index cache gets the fourth, layer-normalised
  // and then with its first rotary_dim rotated.
  virtual void StoreLatent(Matrix<Bf16> x, const LatentTransform& transform, Matrix<Bf16> query,
                           Bf16* latent_cache, Bf16* index_cache) = 0;

  // A row of `queries` is [heads][plain_dim | rotary_dim], and then [index_heads][index_dim] if it
  // is that wide. Rotates, in place, each head's rotary part and each index head's first
  // rotary_dim.
  virtual void RotateLatentQueries(Matrix<Bf16> queries, const float* rotary_table) = 0;

  // `weight` is bf16 and kPlain, with a matrix for each head. A row of `out` is [heads][outputs]:
  // bf16(the head's matrix times the row of `x` from column head * head_stride on).
  virtual void MultiplyHeads(Matrix<Bf16> x, int head_stride, const Weight& weight,
                             Matrix<Bf16> out) = 0;

  // Starts each row of `selection`, which is index_topk wide, with the positions from first_key up
  // to the row's own that have the highest RankOf, ascending. If there are too few, the rest of
  // the row is unspecified. A position's score is the sum over index heads of
  // head_weights[row][head] * max(0, query . key). `index_cache` already holds this step's rows.
  virtual void SelectKeys(Matrix<Bf16> queries, Matrix<float> head_weights, const Bf16* index_cache,
                          Matrix<int32_t> selection) = 0;

  // Rows of `absorbed` and `out` are [heads][latent_dim]. Each head attends to the latents of the
  // row's selection, which it scores by (absorbed . latent + the rotary part of `queries` . rotary
  // key) / sqrt(plain_dim + rotary_dim).
  virtual void AttendLatent(Matrix<Bf16> absorbed, Matrix<Bf16> queries, Matrix<int32_t> selection,
                            const Bf16* latent_cache, Matrix<Bf16> out) = 0;
};

}  // namespace reprise
