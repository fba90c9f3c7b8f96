#include "worker/model/families/drafter_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/standard_names.h"
#include "worker/model/layers/dflash_head.h"
#include "worker/model/layers/eagle_head.h"

namespace reprise {
namespace {

constexpr int kMostBlockRows = 64;

// What both kinds have: a few layers of Llama's or Qwen3's.
struct DrafterBody {
  DecoderConfig decoder;
  AttentionShape heads;
  RopeConfig rope;
  bool has_biases = false;
  bool norms_heads = false;
  std::vector<bool> slides;  // For each layer.

  LayerNames Names(std::string_view layer = "") const {
    return {decoder, fmt::format("{}{}", kDrafterPrefix, layer), WeightFormat::kBf16};
  }
};

// A drafter of a file, with the keys that each format keeps in a place of its own.
struct DrafterSource {
  const Json& config;
  const Json& layers;   // Its layers' config.
  const Json& options;  // eagle_config or dflash_config, or an empty object.
  bool is_speculators;
  const ModelSpec& model;
};

StatusOr<DrafterBody> ReadDrafterBody(const DrafterSource& source, bool norms_heads) {
  const Json& config = source.layers;
  RETURN_IF_ERROR(AllowOnly(config, "hidden_act", {"silu", "swish"}));
  RETURN_IF_ERROR(RefuseIfTrue(config, {"mlp_bias", "rope_interleaved"}));
  DrafterBody body{.norms_heads = norms_heads};
  ASSIGN_OR_RETURN(body.decoder, ReadDecoderConfig(config, {}));
  ASSIGN_OR_RETURN(
      body.heads, ReadHeads(config, body.decoder, norms_heads ? std::optional(128) : std::nullopt));
  ASSIGN_OR_RETURN(body.rope, ReadRope(config, body.decoder.max_context));
  ASSIGN_OR_RETURN(body.slides, ReadLayerList(config, "layer_types", body.decoder.layers,
                                              "sliding_attention", "full_attention"));
  body.slides.resize(body.decoder.layers);
  JsonFields fields(config);
  body.has_biases = fields.Boolean("attention_bias").value_or(false);
  RETURN_IF_ERROR(fields.status());
  return body;
}

Status RequireSameAsModel(const Json& config, std::string_view key, int of_model) {
  const Json* value = Member(config, key);
  if (value == nullptr || *value == of_model) return OkStatus();
  return InvalidArgument("{} is {}, and must be the model's, which is {}", key, Excerpt(value),
                         of_model);
}

// `shape` has the layer's own window and mask.
LayerSpec DrafterLayer(const DrafterBody& body, std::string_view prefix,
                       const AttentionShape& shape, int inputs) {
  const LayerNames names = body.Names(prefix);
  AttentionConfig attention = names.Attention(shape, body.rope);
  attention.query.columns = attention.key.columns = attention.value.columns = inputs;
  if (body.norms_heads) {
    attention.norms = {names.Norm("self_attn.q_norm", shape.head_dim),
                       names.Norm("self_attn.k_norm", shape.head_dim)};
  }
  if (body.has_biases) {
    attention.biases = {names.Bias("self_attn.q_proj", attention.query.rows),
                        names.Bias("self_attn.k_proj", attention.key.rows),
                        names.Bias("self_attn.v_proj", attention.value.rows)};
  }
  LayerSpec layer = names.DenseLayer(attention);
  if (body.has_biases) layer.output_bias = names.Bias("self_attn.o_proj", layer.output.rows);
  return layer;
}

StatusOr<int> ReadDrafterWindow(const DrafterSource& source) {
  const bool own = Member(source.options, "swa_window_size") != nullptr;
  JsonFields fields(own ? source.options : source.layers);
  const int window =
      fields.RequiredInteger(own ? "swa_window_size" : "sliding_window", 1, kNoWindow);
  RETURN_IF_ERROR(fields.status());
  return window;
}

// Some formats name the layer that a tap follows, and some the one that it precedes.
enum class TapIds { kLayerBefore, kLayerAfter };

StatusOr<std::vector<int>> ReadTaps(const Json* list, std::string_view key, TapIds ids,
                                    const ModelSpec& model) {
  const int shift = ids == TapIds::kLayerBefore ? 1 : 0;
  const int most = static_cast<int>(model.layers.size()) - shift;
  const auto is_layer = [&](const Json& id) {
    return id.is_number_integer() && id >= 0 && id <= most;
  };
  if (list == nullptr || !list->is_array() || list->empty() ||
      !std::all_of(list->begin(), list->end(), is_layer) ||
      std::adjacent_find(list->begin(), list->end(), std::greater_equal<Json>()) != list->end()) {
    return BadMember(key, list, fmt::format("ascending layers of the model, from 0 to {}", most));
  }
  std::vector<int> taps = list->get<std::vector<int>>();
  for (int& tap : taps) tap += shift;
  return taps;
}

TapsSpec TapsOf(const DrafterBody& body, std::vector<int> layers, const ModelSpec& model) {
  const int width = body.decoder.hidden_size;
  TapsSpec taps{.taps_the_end = layers.back() == std::ssize(model.layers),
                .fusion = body.Names().Matrix("fc", width, width * std::ssize(layers))};
  taps.layers = std::move(layers);
  return taps;
}

StatusOr<std::vector<int>> ReadEagleTaps(const DrafterSource& source) {
  constexpr std::string_view kKey = "eagle_aux_hidden_state_layer_ids";
  if (const Json* list = Member(source.config, kKey); list != nullptr && !list->empty()) {
    return ReadTaps(list, kKey, TapIds::kLayerAfter, source.model);
  }
  if (const Json* given = Member(source.options, kKey); given != nullptr && !given->empty()) {
    Json list = *given;  // ModelOpt writes them in a set's order, and taps in the layers'.
    if (list.is_array()) std::sort(list.begin(), list.end());
    return ReadTaps(&list, kKey, TapIds::kLayerBefore, source.model);
  }
  const int layers = static_cast<int>(source.model.layers.size());
  const Json usual = {2, layers / 2, layers - 3};
  return ReadTaps(&usual, fmt::format("the default of {}", kKey), TapIds::kLayerAfter,
                  source.model);
}

StatusOr<std::shared_ptr<const DraftHeadSpec>> ReadEagle(const DrafterSource& source,
                                                         std::string_view layer) {
  RETURN_IF_ERROR(AllowOnly(source.layers, "model_type", {"llama", "qwen3"}));
  RETURN_IF_ERROR(AllowOnly(source.layers, "num_hidden_layers", {1}));
  for (const char* key :
       {"use_aux_hidden_state", "use_input_layernorm_in_first_layer", "use_last_layernorm"}) {
    RETURN_IF_ERROR(AllowOnly(source.options, key, {true}));
  }
  RETURN_IF_ERROR(RefuseIfTrue(source.options, {"use_mtp_layernorm"}));
  const bool is_qwen = JsonFields(source.layers).String("model_type") == "qwen3";
  ASSIGN_OR_RETURN(const DrafterBody body, ReadDrafterBody(source, is_qwen));
  ASSIGN_OR_RETURN(std::vector<int> tapped, ReadEagleTaps(source));
  AttentionShape shape = body.heads;
  shape.first_key = 1;
  if (body.slides[0]) {
    ASSIGN_OR_RETURN(shape.window, ReadDrafterWindow(source));
  }

  const int width = body.decoder.hidden_size;
  const LayerNames names = body.Names();
  JsonFields fields(source.config);
  JsonFields options(source.options, "eagle_config.");
  const auto is_set = [&](std::string_view key) {
    return options.Boolean(key).value_or(fields.Boolean(key).value_or(false));
  };
  EagleHeadConfig head{.taps = TapsOf(body, std::move(tapped), source.model),
                       .state_norm = body.Names(layer).Norm("hidden_norm", width),
                       .layer = DrafterLayer(body, layer, shape, 2 * width),
                       .final_norm = names.Norm("norm", width),
                       .starts_from_normed = is_set("norm_before_residual"),
                       .hands_on_normed = is_set("norm_output")};
  if (is_set("norm_before_fc")) {
    head.taps.joint_norm = names.Norm("input_norm", head.taps.fusion.columns);
  }
  for (size_t tap = 0; is_set("fc_norm") && tap < head.taps.layers.size(); ++tap) {
    head.taps.tap_norms.push_back(names.Norm(fmt::format("fc_norm.{}", tap), width));
  }
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(options.status());
  return MakeEagleHead(std::move(head));
}

// Variants of DFlash announce themselves there, and keep its architecture's name.
Status RefuseDflashVariants(const Json& options) {
  constexpr std::array kKnown = {
      "mask_token_id", "target_layer_ids", "block_size",          "causal",
      "use_swa",       "swa_window_size",  "use_aux_hidden_state"};
  for (const auto& [key, value] : options.items()) {
    if (value.is_null() || std::ranges::count(kKnown, key) > 0) continue;
    const Json name = key;
    return Unimplemented("{} in dflash_config is not supported", Excerpt(&name));
  }
  return AllowOnly(options, "use_aux_hidden_state", {true});
}

StatusOr<std::shared_ptr<const DraftHeadSpec>> ReadDflash(const DrafterSource& source) {
  RETURN_IF_ERROR(RefuseDflashVariants(source.options));
  ASSIGN_OR_RETURN(const DrafterBody body, ReadDrafterBody(source, /*norms_heads=*/true));
  const bool published = !source.is_speculators;
  const char* const taps_key = published ? "target_layer_ids" : "aux_hidden_state_layer_ids";
  ASSIGN_OR_RETURN(std::vector<int> tapped,
                   ReadTaps(Member(published ? source.options : source.config, taps_key), taps_key,
                            published ? TapIds::kLayerBefore : TapIds::kLayerAfter, source.model));

  const int width = body.decoder.hidden_size;
  JsonFields fields(source.config);
  JsonFields options(source.options, "dflash_config.");
  JsonFields& with_block = Member(source.options, "block_size") != nullptr ? options : fields;
  DflashHeadConfig head{
      .taps = TapsOf(body, std::move(tapped), source.model),
      .state_norm = body.Names().Norm("hidden_norm", width),
      .final_norm = body.Names().Norm("norm", width),
      .block = {.placeholder =
                    (published ? options : fields)
                        .RequiredInteger("mask_token_id", 0, body.decoder.embedding_rows - 1),
                .guesses_next = fields.Boolean("sample_from_anchor").value_or(false)},
      .block_rows = with_block.RequiredInteger("block_size", 2, kMostBlockRows)};
  const bool all_slide =
      options.Boolean("use_swa") == true && std::ranges::count(body.slides, true) == 0;
  const bool sliding_is_causal = fields.Boolean("sliding_window_non_causal") != true;
  for (int layer = 0; layer < body.decoder.layers; ++layer) {
    AttentionShape shape = body.heads;
    shape.causal = options.Boolean("causal").value_or(body.slides[layer] && sliding_is_causal);
    if (body.slides[layer] || all_slide) {
      ASSIGN_OR_RETURN(shape.window, ReadDrafterWindow(source));
    }
    head.layers.push_back(DrafterLayer(body, fmt::format("layers.{}.", layer), shape, width));
  }
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(options.status());
  return MakeDflashHead(std::move(head));
}

StatusOr<bool> IsDflash(const Json& config) {
  if (const Json* type = Member(config, "speculators_model_type")) {
    RETURN_IF_ERROR(AllowOnly(config, "speculators_model_type", {"eagle3", "dflash"}));
    return *type == "dflash";
  }
  const Json* architectures = Member(config, "architectures");
  const auto is = [&](const char* name) {
    return architectures && *architectures == Json::array({name});
  };
  if (is("DFlashDraftModel")) return true;
  // The first EAGLE-3 checkpoints call themselves Llama.
  if (is("LlamaForCausalLMEagle3") || is("Eagle3LlamaForCausalLM") ||
      is("Eagle3Qwen3ForCausalLM") ||
      (is("LlamaForCausalLM") && Member(config, "draft_vocab_size") != nullptr)) {
    return false;
  }
  return Unimplemented(
      "architectures is {}, which is no EAGLE-3 or DFlash drafter that is supported",
      Excerpt(architectures));
}

}  // namespace

StatusOr<DrafterConfig> ReadDrafterConfig(const Json& config, const ModelSpec& model,
                                          absl::FunctionRef<bool(const std::string&)> has_tensor) {
  ASSIGN_OR_RETURN(const bool is_dflash, IsDflash(config));
  const bool is_speculators = Member(config, "speculators_model_type") != nullptr;
  const Json* layers = is_speculators ? Member(config, "transformer_layer_config") : &config;
  if (layers == nullptr || !layers->is_object()) {
    return BadMember("transformer_layer_config", layers, "an object");
  }
  const char* const options_key = is_dflash ? "dflash_config" : "eagle_config";
  const Json none = Json::object();
  const Json* options = Member(config, options_key);
  if (options != nullptr && !options->is_object())
    return BadMember(options_key, options, "an object");
  const DrafterSource source{config, *layers, options != nullptr ? *options : none, is_speculators,
                             model};

  RETURN_IF_ERROR(RequireSameAsModel(*layers, "hidden_size", model.hidden_size()));
  RETURN_IF_ERROR(RequireSameAsModel(config, "target_hidden_size", model.hidden_size()));
  RETURN_IF_ERROR(RequireSameAsModel(*layers, "vocab_size", model.embedding.rows));
  RETURN_IF_ERROR(RequireSameAsModel(config, "num_target_layers", std::ssize(model.layers)));
  RETURN_IF_ERROR(AllowOnly(config, "logit_scale", {1}));
  JsonFields fields(config);
  // Only z-lab's DFlash calls the model's own embedding module, which has the scale.
  DrafterConfig drafter{.vocabulary = fields.Integer("draft_vocab_size", 1, model.embedding.rows)
                                          .value_or(model.embedding.rows),
                        .ignores_embedding_scale = is_speculators || !is_dflash};
  RETURN_IF_ERROR(fields.status());
  const bool has_midlayer =
      has_tensor(fmt::format("{}midlayer.hidden_norm.weight", kDrafterPrefix));
  ASSIGN_OR_RETURN(drafter.head, is_dflash
                                     ? ReadDflash(source)
                                     : ReadEagle(source, has_midlayer ? "midlayer." : "layers.0."));
  return drafter;
}

}  // namespace reprise
