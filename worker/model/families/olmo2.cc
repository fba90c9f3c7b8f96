// OLMo 2: each half of a layer has a norm of its result and none of its input, and the queries and
// the keys are normalised across their heads.
#include "worker/model/families/family.h"
#include "worker/model/families/llama.h"

namespace reprise {
namespace {

LayerSpec Olmo2Layer(const LayerNames& names, AttentionConfig attention) {
  const int hidden = attention.query.columns;
  attention.norms_across_heads = {names.Norm("self_attn.q_norm", attention.query.rows),
                                  names.Norm("self_attn.k_norm", attention.key.rows)};
  LayerSpec layer = names.DenseLayer(attention);
  layer.mixer_norm = layer.feed_forward_norm = std::nullopt;
  layer.mixer_result_norm = names.Norm("post_attention_layernorm", hidden);
  layer.feed_forward_result_norm = names.Norm("post_feedforward_layernorm", hidden);
  return layer;
}

}  // namespace

StatusOr<ModelSpec> ReadOlmo2(const Json& config, WeightFormat format) {
  return ReadLlamaLike(config, format, {.max_context = 2048, .norm_epsilon = 1e-5}, Olmo2Layer);
}

}  // namespace reprise
