#include "worker/model/latent_pass.h"

namespace reprise {
namespace {

// transformers fixes this for all three norms, whatever rms_norm_eps is.
constexpr float kLatentEpsilon = 1e-6F;

}  // namespace

void LatentPass::Store(int layer, Matrix<Bf16> x) {
  const LatentWeights& weights = weights_.layers[layer].latent;
  const Matrix<Bf16> compressed = Rows(memory_.compressed, weights.compress->spec().outputs);
  ops_.Multiply(x, *weights.compress, compressed);
  ops_.StoreLatent(compressed,
                   {.query_norm = {DataOf<Bf16>(weights.query_norm), kLatentEpsilon},
                    .latent_norm = {DataOf<Bf16>(weights.latent_norm), kLatentEpsilon},
                    .index_gain = DataOf<Bf16>(weights.index_gain),
                    .index_bias = DataOf<Bf16>(weights.index_bias),
                    .index_epsilon = kLatentEpsilon,
                    .rotary_table = rotary_table_},
                   Rows(memory_.query, shape_.query_rank), memory_.LatentCache(shape_, layer),
                   memory_.IndexCache(shape_, weights));
}

void LatentPass::Attend(int layer, Matrix<Bf16> x, Matrix<Bf16> out) {
  const LatentWeights& weights = weights_.layers[layer].latent;
  const Matrix<Bf16> queries = Rows(memory_.queries, weights.queries->spec().outputs);
  ops_.Multiply(Rows(memory_.query, shape_.query_rank), *weights.queries, queries);
  ops_.RotateLatentQueries(queries, rotary_table_);

  const Matrix<int32_t> selection = Rows(memory_.selection, shape_.index_topk);
  if (const Bf16* index_cache = memory_.IndexCache(shape_, weights)) {
    const Matrix<float> head_weights = Rows(memory_.head_weights, shape_.index_heads);
    ops_.MultiplyLogits(x, *weights.index_head_weights, head_weights);
    ops_.SelectKeys(queries, head_weights, index_cache, selection);
  }

  const Matrix<Bf16> absorbed = Rows(memory_.absorbed, shape_.heads * shape_.latent_dim);
  const Matrix<Bf16> mixed = Rows(memory_.mixed, absorbed.columns);
  ops_.MultiplyHeads(queries, shape_.query_dim(), *weights.absorb, absorbed);
  ops_.AttendLatent(absorbed, queries, selection, memory_.LatentCache(shape_, layer), mixed);
  ops_.MultiplyHeads(mixed, shape_.latent_dim, *weights.values, out);
}

}  // namespace reprise
