// Qwen3, which normalises each query and key head, and Qwen3-MoE, which adds experts.
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"

namespace reprise {
namespace {

StatusOr<ModelSpec> ReadDenseModel(const Json& config, const DecoderConfig& decoder,
                                   std::optional<int> default_head_dim, WeightFormat format) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder, default_head_dim));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadRope(config, decoder.max_context));

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const LayerNames names(decoder, layer, format);
    AttentionConfig attention = names.Attention(heads, rope);
    attention.norms = {names.Norm("self_attn.q_norm", heads.head_dim),
                       names.Norm("self_attn.k_norm", heads.head_dim)};
    model.layers.push_back(names.DenseLayer(attention));
  }
  return model;
}

}  // namespace

StatusOr<ModelSpec> ReadQwen3(const Json& config, WeightFormat format) {
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, {}));
  return ReadDenseModel(config, decoder, 128, format);
}

StatusOr<ModelSpec> ReadQwen3Moe(const Json& config, WeightFormat format) {
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, {}));
  ASSIGN_OR_RETURN(ModelSpec model,
                   ReadDenseModel(config, decoder, std::nullopt, FormatBesideExperts(format)));
  // transformers 4 writes the first name, and transformers 5 the second.
  const char* const count_key =
      Member(config, "num_local_experts") == nullptr ? "num_experts" : "num_local_experts";
  ASSIGN_OR_RETURN(const ExpertSizes experts, ReadExpertSizes(config, decoder, count_key));
  ASSIGN_OR_RETURN(const std::vector<bool> sparse, ReadSparseLayers(config, decoder.layers));
  JsonFields fields(config);
  const Routing routing{.experts = experts.count,
                        .chosen = experts.chosen,
                        .renormalize = fields.Boolean("norm_topk_prob").value_or(false)};
  RETURN_IF_ERROR(fields.status());
  for (int layer = 0; layer < decoder.layers; ++layer) {
    if (!sparse[layer]) continue;
    model.layers[layer].feed_forward = MakeExpertMixture(
        LayerNames(decoder, layer, format).Experts(routing, experts.ffn_size, format));
  }
  return model;
}

}  // namespace reprise
