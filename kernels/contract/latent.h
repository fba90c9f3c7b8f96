// Latent attention over keys that an indexer selects, as in GLM-5, or over all, as in DeepSeek-V3.
//
// All heads share one cached row for each token: a latent and a rotary key. Queries are brought
// into the latent's space ("absorbed"), in prefill as in decode, so both write the same bits.
#pragma once

#include <cstdint>

#include "kernels/contract/dense.h"
#include "kernels/contract/kv_format.h"
#include "kernels/numerics/bf16.h"

namespace reprise {

// A layer's latent cache is [pages][page_tokens][cached_dim()], and its index cache is
// [pages][page_tokens][index_dim], on every backend. In FP8 their pages are as RowGroups says. Like
// the KV cache, both hold only finite numbers.
struct LatentShape {
  int heads = 0;  // This rank's.
  int query_rank = 0;
  int latent_dim = 0;
  int plain_dim = 0;  // The part of a query head that is not rotated.
  int rotary_dim = 0;
  int index_heads = 0;  // All of them, on every rank. These three are 0 without an indexer.
  int index_dim = 0;
  int index_topk = 0;
  // Positions below this hold no key: none is selected, and no step runs a row there.
  int first_key = 0;
  // Element i of an index head turns with element i + rotary_dim / 2, and not with its neighbour.
  bool index_turns_halves = false;
  float score_factor = 1;  // Multiplies attention's scores.
  KvFormat format = KvFormat::kBf16;

  REPRISE_HOST_DEVICE bool selects_keys() const { return index_topk > 0; }
  REPRISE_HOST_DEVICE int cached_dim() const { return latent_dim + rotary_dim; }
  REPRISE_HOST_DEVICE RowGroups latent_row() const { return {latent_dim, rotary_dim}; }
  REPRISE_HOST_DEVICE RowGroups index_row() const { return {rotary_dim, index_dim - rotary_dim}; }
  REPRISE_HOST_DEVICE int query_dim() const { return plain_dim + rotary_dim; }
  // Scores are divided by its square root.
  REPRISE_HOST_DEVICE float score_dim() const {
    return static_cast<float>(query_dim()) / (score_factor * score_factor);
  }
  // How many keys a row at `position` selects from.
  REPRISE_HOST_DEVICE int CandidateKeys(int position) const { return position + 1 - first_key; }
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

// Shaped as the program's LayerShapes::latent says.
class LatentOperations {
 public:
  virtual ~LatentOperations() = default;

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
  // key) / sqrt(score_dim()). Unless the shape selects keys, `selection` is not read and the row
  // attends to every position from first_key up to its own.
  virtual void AttendLatent(Matrix<Bf16> absorbed, Matrix<Bf16> queries, Matrix<int32_t> selection,
                            const Bf16* latent_cache, Matrix<Bf16> out) = 0;
};

}  // namespace reprise
