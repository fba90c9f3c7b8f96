// The attention of GLM-5: latent, absorbed, and over the keys that an indexer selects.
#pragma once

#include "kernels/contract/operations.h"
#include "worker/model/decoder_weights.h"

namespace reprise {

// A runner's memory for it. Each activation has room for the largest step's rows.
struct LatentMemory {
  Bf16* compressed = nullptr;     // [query_rank + cached_dim + index_dim]
  Bf16* query = nullptr;          // [query_rank]
  Bf16* queries = nullptr;        // [heads * query_dim + index_heads * index_dim]
  float* head_weights = nullptr;  // [index_heads]
  int32_t* selection = nullptr;   // [index_topk]
  Bf16* absorbed = nullptr;       // [heads * latent_dim]
  Bf16* mixed = nullptr;          // [heads * latent_dim]

  int64_t slots = 0;             // The tokens that the pages hold.
  Bf16* latent_cache = nullptr;  // One layer after another.
  Bf16* index_cache = nullptr;   // The same, for the layers that have an indexer.

  Bf16* LatentCache(const LatentShape& shape, int layer) const {
    return latent_cache + layer * slots * shape.cached_dim();
  }
  // Null in a layer that has no indexer.
  Bf16* IndexCache(const LatentShape& shape, const LatentWeights& layer) const {
    return layer.indexer < 0 ? nullptr : index_cache + layer.indexer * slots * shape.index_dim;
  }
};

// One step's latent attention. Layers go in order, each stored and then attended, for a layer with
// no indexer takes over the last selection. `x` is the layer's normalised input.
class LatentPass {
 public:
  LatentPass(const DecoderWeights& weights, const LatentMemory& memory, const float* rotary_table,
             Operations& operations)
      : weights_(weights),
        shape_(weights.latent()),
        memory_(memory),
        rotary_table_(rotary_table),
        ops_(operations) {}

  void Store(int layer, Matrix<Bf16> x);
  void Attend(int layer, Matrix<Bf16> x, Matrix<Bf16> out);

 private:
  template <typename T>
  Matrix<T> Rows(T* data, int columns) const {
    return {data, ops_.rows(), columns};
  }

  const DecoderWeights& weights_;
  const LatentShape shape_;
  const LatentMemory& memory_;
  const float* const rotary_table_;
  Operations& ops_;
};

}  // namespace reprise
