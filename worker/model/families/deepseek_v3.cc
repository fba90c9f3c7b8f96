// DeepSeek-V3 and Kimi-K2, which attend to all keys, and DeepSeek-V3.2, which selects them.
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/latent_decoder.h"
#include "worker/model/families/rope_config.h"

namespace reprise {
namespace {

// DeepSeek's YaRN scales whole scores by mscale_all_dim, and rotary parts by what mscale has more.
Status ReadDeepSeekRope(Json config, LatentDecoder& model) {
  const RopeParameters parameters = FindRopeParameters(config);
  JsonFields fields(parameters.object, fmt::format("{}.", parameters.key));
  const double of_rotary = fields.Number("mscale", 0, 100).value_or(0);
  const double of_all = fields.Number("mscale_all_dim", 0, 100).value_or(0);
  RETURN_IF_ERROR(fields.status());
  if (of_all != 0) config[std::string(parameters.key)].erase("mscale_all_dim");
  ASSIGN_OR_RETURN(model.rope, ReadRope(config, model.decoder.max_context));
  if (of_all == 0 || std::holds_alternative<std::monostate>(model.rope.scaling)) return OkStatus();

  auto* yarn = std::get_if<YarnScaling>(&model.rope.scaling);
  if (yarn == nullptr) return Unimplemented("mscale_all_dim is supported only with YaRN");
  const auto scale = [&](double mscale) { return 1 + 0.1 * mscale * NaturalLog(yarn->factor); };
  model.latent.score_factor = static_cast<float>(scale(of_all) * scale(of_all));
  if (of_rotary != 0 && !yarn->attention_factor) {
    yarn->attention_factor = scale(of_rotary) / scale(of_all);
  }
  return OkStatus();
}

StatusOr<LatentDecoder> ReadDeepSeek(const Json& given, int default_context) {
  const Json config = WithDefaults(given, R"({"n_group": 8, "topk_group": 4})");
  if (const Json* period = Member(config, "moe_layer_freq"); period != nullptr && *period != 1) {
    return Unimplemented("moe_layer_freq {} is not supported, only 1", Excerpt(period));
  }
  ASSIGN_OR_RETURN(LatentDecoder model,
                   ReadLatentDecoder(config, {.max_context = default_context}));
  RETURN_IF_ERROR(ReadDeepSeekRope(config, model));
  RETURN_IF_ERROR(RefuseWindows(config, ContextWith(model.rope, model.decoder.max_context)));
  return model;
}

}  // namespace

StatusOr<ModelSpec> ReadDeepSeekV3(const Json& config, WeightFormat format) {
  RETURN_IF_ERROR(RefuseOtherLayers(config));
  ASSIGN_OR_RETURN(const LatentDecoder model, ReadDeepSeek(config, 4096));
  return MakeLatentModel(model, format);
}

StatusOr<ModelSpec> ReadDeepSeekV32(const Json& config, WeightFormat format) {
  RETURN_IF_ERROR(RefuseOtherLayers(config, {"deepseek_sparse_attention", "indexed_attention"}));
  ASSIGN_OR_RETURN(LatentDecoder model, ReadDeepSeek(config, 163'840));
  RETURN_IF_ERROR(ReadIndexerShape(config, model.latent));
  model.latent.index_turns_halves = true;
  model.indexed.assign(model.decoder.layers, true);
  return MakeLatentModel(model, format);
}

}  // namespace reprise
