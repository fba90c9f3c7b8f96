#include "worker/model/families/latent_decoder.h"

#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"
#include "worker/model/layers/latent_attention.h"
#include "worker/model/layers/mtp_head.h"

namespace reprise {
namespace {

// transformers fixes this for latent attention's three norms, whatever rms_norm_eps is.
constexpr float kLatentEpsilon = 1e-6F;

Status ReadExpertGroups(const Json& config, Routing& routing) {
  JsonFields fields(config);
  const int groups = fields.Integer("n_group", 1, kMostExperts).value_or(1);
  if (groups == 1) return fields.status();
  const int chosen_groups = fields.Integer("topk_group", 1, groups).value_or(1);
  RETURN_IF_ERROR(fields.status());
  const int size = routing.experts / groups;
  if (size < 2 || routing.experts % groups != 0) {
    return InvalidArgument("n_group is {}, and must divide {} experts into groups of two or more",
                           groups, routing.experts);
  }
  if (chosen_groups * size < routing.chosen) {
    return InvalidArgument(
        "topk_group is {}, which leaves fewer experts than num_experts_per_tok, {}", chosen_groups,
        routing.chosen);
  }
  routing.groups = groups;
  routing.chosen_groups = chosen_groups;
  return OkStatus();
}

Status ReadSigmoidExperts(const Json& config, LatentDecoder& model) {
  JsonFields fields(config);
  if (const auto scoring = fields.String("scoring_func"); scoring && scoring != "sigmoid") {
    return Unimplemented(R"(scoring_func "{}" is not supported, only "sigmoid")", *scoring);
  }
  ASSIGN_OR_RETURN(const ExpertSizes experts,
                   ReadExpertSizes(config, model.decoder, "n_routed_experts"));
  model.routing = {
      .experts = experts.count,
      .chosen = experts.chosen,
      .renormalize = fields.Boolean("norm_topk_prob").value_or(true),
      .scoring = Scoring::kSigmoid,
      .scale = static_cast<float>(fields.Number("routed_scaling_factor", 0, 1e6).value_or(2.5))};
  RETURN_IF_ERROR(ReadExpertGroups(config, model.routing));
  model.expert_width = experts.ffn_size;
  model.shared_width = experts.ffn_size * fields.Integer("n_shared_experts", 0, 16).value_or(1);
  const int dense = fields.Integer("first_k_dense_replace", 0, kMostInnerWidth).value_or(3);
  ASSIGN_OR_RETURN(model.sparse, ReadLayerList(config, "mlp_layer_types", model.decoder.layers,
                                               "sparse", "dense"));
  for (int layer = std::ssize(model.sparse); layer < model.decoder.layers; ++layer) {
    model.sparse.push_back(layer >= dense);
  }
  return fields.status();
}

LatentAttentionConfig LatentAttentionOf(const LatentDecoder& model, const LayerNames& names,
                                        bool indexed) {
  const LatentShape& shape = model.latent;
  const int hidden = model.decoder.hidden_size;
  LatentAttentionConfig attention{
      .shape = shape,
      .value_dim = model.value_dim,
      .epsilon = kLatentEpsilon,
      .rope = model.rope,
      .query_down = names.Projection("self_attn.q_a_proj", shape.query_rank, hidden),
      .query_gain = names.Gain("self_attn.q_a_layernorm", shape.query_rank),
      .query_up =
          names.Projection("self_attn.q_b_proj", shape.heads * shape.query_dim(), shape.query_rank),
      .latent_down = names.Projection("self_attn.kv_a_proj_with_mqa", shape.cached_dim(), hidden),
      .latent_gain = names.Gain("self_attn.kv_a_layernorm", shape.latent_dim),
      .latent_up =
          names.Projection("self_attn.kv_b_proj", shape.heads * (shape.plain_dim + model.value_dim),
                           shape.latent_dim)};
  if (!indexed) return attention;
  attention.indexer = {
      .query = names.Projection("self_attn.indexer.wq_b", shape.index_heads * shape.index_dim,
                                shape.query_rank),
      .key = names.Projection("self_attn.indexer.wk", shape.index_dim, hidden),
      .key_gain = names.Gain("self_attn.indexer.k_norm", shape.index_dim),
      .key_bias = names.Bias("self_attn.indexer.k_norm", shape.index_dim),
      .head_weights = names.Matrix("self_attn.indexer.weights_proj", shape.index_heads, hidden)};
  return attention;
}

std::shared_ptr<const FeedForwardSpec> ExpertsOf(const LatentDecoder& model,
                                                 const LayerNames& names, WeightFormat format) {
  ExpertMixtureConfig experts = names.Experts(model.routing, model.expert_width, format);
  experts.router_bias = names.Bias("mlp.gate", model.routing.experts, "e_score_correction_bias");
  if (model.shared_width > 0) {
    experts.shared = MakeGatedNetwork(names.Network("mlp.shared_experts", model.shared_width));
  }
  return MakeExpertMixture(std::move(experts));
}

LayerSpec LatentLayerOf(const LatentDecoder& model, const LayerNames& names, bool indexed,
                        std::shared_ptr<const FeedForwardSpec> feed_forward) {
  return names.PreNormLayer(MakeLatentAttention(LatentAttentionOf(model, names, indexed)),
                            model.latent.heads * model.value_dim, std::move(feed_forward));
}

// It is stored as one more layer, with experts and any indexer. NVFP4 does not cover it.
MtpHeadConfig MtpHeadOf(const LatentDecoder& model, WeightFormat format) {
  const LayerNames names(model.decoder, model.decoder.layers, FormatBesideExperts(format));
  const int hidden = model.decoder.hidden_size;
  return {.prefix = names.prefix(),
          .embedding_norm = names.Norm("enorm", hidden),
          .state_norm = names.Norm("hnorm", hidden),
          .input = names.Matrix("eh_proj", hidden, 2 * hidden),
          .layer = LatentLayerOf(model, names, model.latent.selects_keys(),
                                 ExpertsOf(model, names, FormatBesideExperts(format))),
          .final_norm = names.Norm("shared_head.norm", hidden)};
}

}  // namespace

StatusOr<LatentDecoder> ReadLatentDecoder(const Json& config, const DecoderDefaults& defaults) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  LatentDecoder model;
  ASSIGN_OR_RETURN(model.decoder, ReadDecoderConfig(config, defaults));
  RETURN_IF_ERROR(ReadSigmoidExperts(config, model));
  JsonFields fields(config);
  if (fields.Boolean("rope_interleave") == false)
    return Unimplemented("rope_interleave must be true");
  model.latent = {.heads = model.decoder.heads,
                  .query_rank = fields.RequiredInteger("q_lora_rank", 1, kMostInnerWidth),
                  .latent_dim = fields.RequiredInteger("kv_lora_rank", 1, kMostHeadDim),
                  .plain_dim = fields.RequiredInteger("qk_nope_head_dim", 1, kMostHeadDim),
                  .rotary_dim = fields.RequiredInteger("qk_rope_head_dim", 2, kMostHeadDim)};
  model.value_dim = fields.RequiredInteger("v_head_dim", 1, kMostHeadDim);
  model.announces_mtp =
      fields.Integer("num_nextn_predict_layers", 0, kMostInnerWidth).value_or(0) > 0;
  RETURN_IF_ERROR(fields.status());
  if (model.latent.rotary_dim % 2 != 0) {
    return InvalidArgument("qk_rope_head_dim is {}, and must be even", model.latent.rotary_dim);
  }
  return model;
}

Status ReadIndexerShape(const Json& config, LatentShape& shape) {
  JsonFields fields(config);
  shape.index_heads = fields.RequiredInteger("index_n_heads", 1, kMostHeadDim);
  shape.index_dim = fields.RequiredInteger("index_head_dim", 2, kMostHeadDim);
  shape.index_topk = fields.RequiredInteger("index_topk", 1, kMostInnerWidth);
  RETURN_IF_ERROR(fields.status());
  if (shape.rotary_dim <= shape.index_dim) return OkStatus();
  return InvalidArgument("qk_rope_head_dim is {}, and must be at most index_head_dim, {}",
                         shape.rotary_dim, shape.index_dim);
}

ModelSpec MakeLatentModel(const LatentDecoder& model, WeightFormat format) {
  const DecoderConfig& decoder = model.decoder;
  ModelSpec spec = ModelWithoutLayers(decoder);
  spec.max_context = ContextWith(model.rope, decoder.max_context);
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const LayerNames names(decoder, layer, FormatBesideExperts(format));
    spec.layers.push_back(LatentLayerOf(
        model, names, !model.indexed.empty() && model.indexed[layer],
        model.sparse[layer] ? ExpertsOf(model, names, format)
                            : MakeGatedNetwork(names.Network("mlp", decoder.ffn_size))));
  }
  spec.draft_head = MakeMtpHead(MtpHeadOf(model, format));
  spec.announces_draft_head = model.announces_mtp;
  return spec;
}

}  // namespace reprise
