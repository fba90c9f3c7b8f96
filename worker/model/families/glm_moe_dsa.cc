// GLM-5: latent attention over selected keys, experts beside a shared one, and an MTP head.
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"
#include "worker/model/layers/latent_attention.h"
#include "worker/model/layers/mtp_head.h"

namespace reprise {
namespace {

// transformers fixes this for latent attention's three norms, whatever rms_norm_eps is.
constexpr float kLatentEpsilon = 1e-6F;

struct Glm {
  DecoderConfig decoder;
  RopeConfig rope;
  LatentShape latent;
  int value_dim = 0;
  Routing routing;
  int expert_width = 0;
  int shared_width = 0;       // 0 if there is no shared expert.
  std::vector<bool> indexed;  // These two are by layer.
  std::vector<bool> sparse;
};

Status ReadGlmExperts(const Json& config, Glm& glm) {
  JsonFields fields(config);
  if (const int groups = fields.Integer("n_group", 1, kMostExperts).value_or(1); groups != 1) {
    return Unimplemented("n_group {} is not supported, only 1", groups);
  }
  if (const auto scoring = fields.String("scoring_func"); scoring && scoring != "sigmoid") {
    return Unimplemented(R"(scoring_func "{}" is not supported, only "sigmoid")", *scoring);
  }
  ASSIGN_OR_RETURN(const ExpertSizes experts,
                   ReadExpertSizes(config, glm.decoder, "n_routed_experts"));
  glm.routing = {
      .experts = experts.count,
      .chosen = experts.chosen,
      .renormalize = fields.Boolean("norm_topk_prob").value_or(true),
      .scoring = Scoring::kSigmoid,
      .scale = static_cast<float>(fields.Number("routed_scaling_factor", 0, 1e6).value_or(2.5))};
  glm.expert_width = experts.ffn_size;
  glm.shared_width = experts.ffn_size * fields.Integer("n_shared_experts", 0, 16).value_or(1);
  const int dense = fields.Integer("first_k_dense_replace", 0, kMostInnerWidth).value_or(3);
  ASSIGN_OR_RETURN(glm.sparse,
                   ReadLayerList(config, "mlp_layer_types", glm.decoder.layers, "sparse", "dense"));
  for (int layer = std::ssize(glm.sparse); layer < glm.decoder.layers; ++layer) {
    glm.sparse.push_back(layer >= dense);
  }
  return fields.status();
}

// Three spellings, in transformers' order of precedence.
StatusOr<std::vector<bool>> ReadIndexedLayers(const Json& config, JsonFields& fields, int layers) {
  if (Member(config, "indexer_types") != nullptr) {
    return ReadLayerList(config, "indexer_types", layers, "full", "shared");
  }
  std::vector<bool> indexed;
  if (const Json* pattern = Member(config, "index_topk_pattern")) {
    if (!pattern->is_string())
      return ReadLayerList(config, "index_topk_pattern", layers, "full", "shared");
    const auto& letters = pattern->get_ref<const std::string&>();
    if (std::ssize(letters) < layers || letters.find_first_not_of("FS") != std::string::npos) {
      return BadMember("index_topk_pattern", pattern, "an F or an S for each layer");
    }
    for (int layer = 0; layer < layers; ++layer) indexed.push_back(letters[layer] == 'F');
    return indexed;
  }
  const int period = std::max(1, fields.Integer("index_topk_freq", 0, kMostInnerWidth).value_or(1));
  const int offset = fields.Integer("index_skip_topk_offset", 0, kMostInnerWidth).value_or(2);
  for (int layer = 0; layer < layers; ++layer) {
    indexed.push_back(std::max(layer - offset + 1, 0) % period == 0);
  }
  return indexed;
}

Status ReadGlmAttention(const Json& config, Glm& glm) {
  JsonFields fields(config);
  for (const std::string_view name : {"rope_interleave", "indexer_rope_interleave"}) {
    if (fields.Boolean(name) == false) return Unimplemented("{} must be true", name);
  }
  glm.latent = {.heads = glm.decoder.heads,
                .query_rank = fields.RequiredInteger("q_lora_rank", 1, kMostInnerWidth),
                .latent_dim = fields.RequiredInteger("kv_lora_rank", 1, kMostHeadDim),
                .plain_dim = fields.RequiredInteger("qk_nope_head_dim", 1, kMostHeadDim),
                .rotary_dim = fields.RequiredInteger("qk_rope_head_dim", 2, kMostHeadDim),
                .index_heads = fields.RequiredInteger("index_n_heads", 1, kMostHeadDim),
                .index_dim = fields.RequiredInteger("index_head_dim", 2, kMostHeadDim),
                .index_topk = fields.RequiredInteger("index_topk", 1, kMostInnerWidth)};
  glm.value_dim = fields.RequiredInteger("v_head_dim", 1, kMostHeadDim);
  ASSIGN_OR_RETURN(glm.indexed, ReadIndexedLayers(config, fields, glm.decoder.layers));
  RETURN_IF_ERROR(fields.status());
  if (glm.latent.rotary_dim % 2 != 0 || glm.latent.rotary_dim > glm.latent.index_dim) {
    return InvalidArgument(
        "qk_rope_head_dim is {}, and must be even and at most index_head_dim, {}",
        glm.latent.rotary_dim, glm.latent.index_dim);
  }
  if (!glm.indexed.front()) {
    return InvalidArgument(
        "the first layer shares an indexer, and has no layer below to share with");
  }
  return OkStatus();
}

LatentAttentionConfig GlmAttention(const Glm& glm, const LayerNames& names, bool indexed) {
  const LatentShape& shape = glm.latent;
  const int hidden = glm.decoder.hidden_size;
  LatentAttentionConfig attention{
      .shape = shape,
      .value_dim = glm.value_dim,
      .epsilon = kLatentEpsilon,
      .rope = glm.rope,
      .query_down = names.Projection("self_attn.q_a_proj", shape.query_rank, hidden),
      .query_gain = names.Gain("self_attn.q_a_layernorm", shape.query_rank),
      .query_up =
          names.Projection("self_attn.q_b_proj", shape.heads * shape.query_dim(), shape.query_rank),
      .latent_down = names.Projection("self_attn.kv_a_proj_with_mqa", shape.cached_dim(), hidden),
      .latent_gain = names.Gain("self_attn.kv_a_layernorm", shape.latent_dim),
      .latent_up =
          names.Projection("self_attn.kv_b_proj", shape.heads * (shape.plain_dim + glm.value_dim),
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

std::shared_ptr<const FeedForwardSpec> GlmExperts(const Glm& glm, const LayerNames& names,
                                                  WeightFormat format) {
  ExpertMixtureConfig experts = names.Experts(glm.routing, glm.expert_width, format);
  experts.router_bias = names.Bias("mlp.gate", glm.routing.experts, "e_score_correction_bias");
  if (glm.shared_width > 0) {
    experts.shared = MakeGatedNetwork(names.Network("mlp.shared_experts", glm.shared_width));
  }
  return MakeExpertMixture(std::move(experts));
}

LayerSpec GlmLayer(const Glm& glm, const LayerNames& names, bool indexed,
                   std::shared_ptr<const FeedForwardSpec> feed_forward) {
  return names.PreNormLayer(MakeLatentAttention(GlmAttention(glm, names, indexed)),
                            glm.latent.heads * glm.value_dim, std::move(feed_forward));
}

// It is stored as one more layer, with experts and an indexer. NVFP4 does not cover it.
MtpHeadConfig GlmMtpHead(const Glm& glm, WeightFormat format) {
  const LayerNames names(glm.decoder, glm.decoder.layers, FormatBesideExperts(format));
  const int hidden = glm.decoder.hidden_size;
  return {.prefix = names.prefix(),
          .embedding_norm = names.Norm("enorm", hidden),
          .state_norm = names.Norm("hnorm", hidden),
          .input = names.Matrix("eh_proj", hidden, 2 * hidden),
          .layer = GlmLayer(glm, names, /*indexed=*/true,
                            GlmExperts(glm, names, FormatBesideExperts(format))),
          .final_norm = names.Norm("shared_head.norm", hidden)};
}

}  // namespace

StatusOr<ModelSpec> ReadGlmMoeDsa(const Json& config, WeightFormat format) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config, "deepseek_sparse_attention"));
  Glm glm;
  ASSIGN_OR_RETURN(glm.decoder, ReadDecoderConfig(config, {.norm_epsilon = 1e-5}));
  RETURN_IF_ERROR(ReadGlmExperts(config, glm));
  RETURN_IF_ERROR(ReadGlmAttention(config, glm));
  ASSIGN_OR_RETURN(glm.rope, ReadRope(config, glm.decoder.max_context));

  ModelSpec model = ModelWithoutLayers(glm.decoder);
  model.max_context = ContextWith(glm.rope, glm.decoder.max_context);
  for (int layer = 0; layer < glm.decoder.layers; ++layer) {
    const LayerNames names(glm.decoder, layer, FormatBesideExperts(format));
    model.layers.push_back(
        GlmLayer(glm, names, glm.indexed[layer],
                 glm.sparse[layer] ? GlmExperts(glm, names, format)
                                   : MakeGatedNetwork(names.Network("mlp", glm.decoder.ffn_size))));
  }
  JsonFields fields(config);
  model.draft_head = MakeMtpHead(GlmMtpHead(glm, format));
  model.announces_draft_head =
      fields.Integer("num_nextn_predict_layers", 0, kMostInnerWidth).value_or(0) > 0;
  RETURN_IF_ERROR(fields.status());
  return model;
}

}  // namespace reprise
