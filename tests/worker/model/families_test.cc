// What each family makes of config.json.
#include "worker/model/families/families.h"

#include <nlohmann/json.hpp>

#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;

// A small Llama's config, with `changes` merged in. A null removes a field.
StatusOr<ModelSpec> ConfigWith(std::string_view changes) {
  Json config = *ParseJson(R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 96,
    "intermediate_size": 256, "num_attention_heads": 6, "vocab_size": 100,
    "max_position_embeddings": 1000})");
  config.merge_patch(*ParseJson(changes));
  return ReadModelSpec(ModelFiles(ModelFiles::Contents{{"config.json", DumpJson(config)}}));
}

// All that a spec says of a model, for comparing two.
std::string Describe(const ModelSpec& model) {
  std::string text = fmt::format("{} {} {}\n", model.max_context, model.final_norm.epsilon,
                                 model.initializer_range);
  for (const TensorInfo& tensor : model.ListTensors().tensors) {
    text += fmt::format("{} {}x{}\n", tensor.name, tensor.rows, tensor.columns);
  }
  return text;
}

// Whether each layer has a tensor of this name.
std::vector<bool> LayersWith(const ModelSpec& model, std::string_view name) {
  std::vector<bool> found;
  for (const LayerSpec& layer : model.layers) {
    TensorList list;
    layer.ListTensors(list);
    found.push_back(std::ranges::any_of(
        list.tensors, [&](const TensorInfo& tensor) { return tensor.name.ends_with(name); }));
  }
  return found;
}

TEST(FamiliesTest, AHybridsLayersFollowItsConfigAndWhatItLacksIsRefusedByName) {
  const auto hybrid_with = [](std::string_view more) {
    return ConfigWith(fmt::format(R"({{"model_type": "qwen3_5_text", {}}})", more));
  };
  ASSERT_OK_AND_ASSIGN(const ModelSpec model, hybrid_with(R"("full_attention_interval": 2)"));
  EXPECT_THAT(LayersWith(model, "linear_attn.A_log"), ElementsAre(true, false));
  EXPECT_THAT(model.DeclareNeeds({}).rotaries,
              ElementsAre(Rotary{{.theta = 10'000, .turned = 64}, 256}));
  EXPECT_FALSE(model.announces_draft_head);

  for (const auto& [key, value] :
       {std::pair("linear_conv_kernel_dim", "3"),
        {"linear_key_head_dim", "100"},
        {"linear_num_value_heads", "24"},
        {"attn_output_gate", "false"},
        {"output_gate_type", R"("sigmoid")"},
        {"attention_bias", "true"},
        {"partial_rotary_factor", "0.1"},
        {"layer_types", R"(["linear_attention", "sliding_attention"])"},
        {"layer_types", R"(["linear_attention", "linear_attention"])"}}) {
    const Status status =
        hybrid_with(fmt::format(R"("full_attention_interval": 2, "{}": {})", key, value)).status();
    EXPECT_THAT(MessageOf(status), testing::HasSubstr(key));
  }
}

TEST(FamiliesTest, EachFamilyHasItsOptionsAndDefaults) {
  EXPECT_THAT(ReadModelSpec(ModelFiles(ModelFiles::Contents())),
              FailsWith(kNotFound, "config.json"));
  ASSERT_OK_AND_ASSIGN(const ModelSpec llama, ConfigWith(R"({"num_hidden_layers": 1})"));
  EXPECT_EQ(Describe(llama), R"(1000 1e-06 0.02
model.embed_tokens.weight 100x96
model.norm.weight 1x96
lm_head.weight 100x96
model.layers.0.input_layernorm.weight 1x96
model.layers.0.self_attn.q_proj.weight 96x96
model.layers.0.self_attn.k_proj.weight 96x96
model.layers.0.self_attn.v_proj.weight 96x96
model.layers.0.self_attn.o_proj.weight 96x96
model.layers.0.post_attention_layernorm.weight 1x96
model.layers.0.mlp.gate_proj.weight 256x96
model.layers.0.mlp.up_proj.weight 256x96
model.layers.0.mlp.down_proj.weight 96x256
)");
  EXPECT_THAT(llama.DeclareNeeds({}).shapes.attention, ElementsAre(AttentionShape{6, 6, 16}));
  EXPECT_THAT(llama.DeclareNeeds({}).rotaries, ElementsAre(Rotary{{.theta = 10'000}, 16}));

  ASSERT_OK_AND_ASSIGN(const ModelSpec qwen2, ConfigWith(R"({"model_type": "qwen2",
    "attention_bias": true, "sliding_window": 128, "use_sliding_window": false})"));
  EXPECT_THAT(LayersWith(qwen2, "k_proj.bias"), ElementsAre(true, true));
  EXPECT_THAT(LayersWith(qwen2, "k_norm.weight"), ElementsAre(false, false));
  ASSERT_OK_AND_ASSIGN(const ModelSpec qwen3, ConfigWith(R"({"model_type": "qwen3"})"));
  EXPECT_THAT(LayersWith(qwen3, "k_proj.bias"), ElementsAre(false, false));
  EXPECT_THAT(LayersWith(qwen3, "k_norm.weight"), ElementsAre(true, true));
  EXPECT_THAT(qwen3.DeclareNeeds({}).shapes.attention, ElementsAre(AttentionShape{6, 6, 128}));
}

TEST(FamiliesTest, ReadsBothSpellingsOfRope) {
  ASSERT_OK_AND_ASSIGN(const ModelSpec older, ConfigWith(R"({"rope_theta": 5e5, "rope_scaling":
    {"type": "yarn", "factor": 4, "original_max_position_embeddings": 1000}})"));
  ASSERT_OK_AND_ASSIGN(const ModelSpec newer, ConfigWith(R"({"rope_parameters":
    {"rope_theta": 500000, "rope_type": "yarn", "factor": 4.0}})"));
  const Rotary yarn{{5e5, YarnScaling{.factor = 4, .original_context = 1000}}, 16};
  for (const ModelSpec& model : {older, newer}) {
    EXPECT_THAT(model.DeclareNeeds({}).rotaries, ElementsAre(yarn));
    EXPECT_EQ(model.max_context, 4000);
  }
}

TEST(FamiliesTest, TwoOriginalContextsMustAgree) {
  const auto with_outer = [](int outer) {
    return ConfigWith(fmt::format(R"({{"original_max_position_embeddings": {}, "rope_scaling":
      {{"type": "yarn", "factor": 4, "original_max_position_embeddings": 500}}}})",
                                  outer));
  };
  EXPECT_OK(with_outer(500).status());
  EXPECT_THAT(with_outer(250), FailsWith(kInvalidArgument, "differs from rope_scaling.original"));
}

TEST(FamiliesTest, RefusesWhatItCannotRunByName) {
  for (const auto& [changes, name] : std::vector<std::pair<const char*, const char*>>{
           {R"({"model_type": "mixtral"})", "mixtral"},
           {R"({"model_type": "granitemoehybrid"})", "num_local_experts is 8"},
           {R"({"model_type": "granitemoehybrid", "num_local_experts": 0})", "Mamba"},
           {R"({"model_type": "granitemoehybrid", "num_local_experts": 0,
                "layer_types": ["attention", "mamba"]})",
            "mamba"},
           {R"({"model_type": "phi3", "rope_scaling": {"type": "linear"}})", "linear"},
           {R"({"model_type": "smollm3", "use_sliding_window": true})", "use_sliding_window"},
           {R"({"model_type": "mistral3", "text_config": {"model_type": "ministral3"}})",
            "ministral3"},
           {R"({"model_type": "deepseek_v3", "moe_layer_freq": 2})", "moe_layer_freq"},
           {R"({"model_type": "gpt_oss", "swiglu_limit": 10})", "swiglu_limit 10"},
           {R"({"model_type": "gemma4_text"})", "hidden_size_per_layer_input 256"},
           {R"({"per_layer_config": {"1": {"head_dim": 8}}})", "per_layer_config"},
           {R"({"model_type": null})", "model_type"},
           {R"({"quantization_config": {"quant_method": "bitsandbytes"}})", "bitsandbytes"},
           {R"({"quantization_config": {"quant_method": "gptq", "bits": 8}})", "bits 8"},
           {R"({"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128,
                "desc_act": true}})",
            "desc_act"},
           {R"({"quantization_config": {"quant_method": "gptq", "bits": 4,
                "checkpoint_format": "gptq_v2"}})",
            "gptq_v2"},
           {R"({"quantization_config": {"quant_method": "awq", "bits": 4, "version": "gemv"}})",
            "gemv"},
           {R"({"quantization_config": {"quant_method": "compressed-tensors", "format": "dense",
                "config_groups": {"a": {"weights": {"num_bits": 4}}}}})",
            "dense"},
           {R"({"quantization_config": {"quant_method": "compressed-tensors",
                "transform_config": {"config_groups": {}}}})",
            "transform_config"},
           {R"({"quantization_config": {"quant_algo": "MIXED_PRECISION",
                "quantized_layers": {"lm_head": {"quant_algo": "MXFP8"}}}})",
            "lm_head: quant_algo"},
           {R"({"model_type": "qwen3_5", "text_config": {"quantization_config":
                {"quant_method": "gptq", "bits": 4, "checkpoint_format": "gptq_v2"}}})",
            "gptq_v2"},
           {R"({"model_type": "gemma3_text", "num_key_value_heads": 2,
                "rope_scaling": {"type": "yarn", "factor": 4}})",
            "yarn"},
           {R"({"model_type": "gemma4_text", "hidden_size_per_layer_input": 0,
                "num_key_value_heads": 2, "rope_parameters":
                {"sliding_attention": {"rope_type": "yarn", "factor": 4, "rope_theta": 9}}})",
            "yarn"},
           {R"({"attention_bias": true})", "attention_bias"},
           {R"({"mlp_bias": true})", "mlp_bias"},
           {R"({"use_sliding_window": true})", "use_sliding_window"},
           {R"({"layer_types": ["full_attention", "sliding_attention"]})", "sliding_attention"},
           {R"({"hidden_act": "gelu"})", "gelu"},
           {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
           {R"({"rope_scaling": {"type": "dynamic"}})", "dynamic"},
           {R"({"rope_scaling": {"type": "yarn", "mscale_all_dim": 1}})", "mscale_all_dim"},
           {R"({"rope_parameters": {"rope_type": "longrope", "rope_theta": 9}})", "longrope"}}) {
    EXPECT_THAT(ConfigWith(changes), FailsWith(kUnimplemented, name)) << changes;
  }
}

// A GLM of eight layers. `more` is further members, which override.
StatusOr<ModelSpec> GlmWith(std::string_view more) {
  return ConfigWith(fmt::format(R"({{"model_type": "glm_moe_dsa", "num_hidden_layers": 8,
    "n_routed_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
    "q_lora_rank": 8, "kv_lora_rank": 16, "qk_nope_head_dim": 12, "qk_rope_head_dim": 4,
    "v_head_dim": 20, "head_dim": 12, "index_n_heads": 2, "index_head_dim": 8, "index_topk": 5,
    {}}})",
                                more)
                        .c_str());
}

TEST(FamiliesTest, ReadsWhichLayersHaveExpertsAndIndexersInEverySpelling) {
  ASSERT_OK_AND_ASSIGN(const ModelSpec glm,
                       GlmWith(R"("index_topk_freq": 4, "index_skip_topk_offset": 3)"));
  EXPECT_EQ(glm.layers[0].output.columns, 6 * 20);
  EXPECT_EQ(LayersWith(glm, "indexer.wk.weight"),
            (std::vector<bool>{true, true, true, false, false, false, true, false}));
  EXPECT_EQ(LayersWith(glm, "mlp.gate.weight"),
            (std::vector<bool>{false, false, false, true, true, true, true, true}));
  EXPECT_EQ(Describe(*GlmWith(R"("index_topk_pattern": "FFFSSSFS")")), Describe(glm));
  EXPECT_EQ(Describe(*GlmWith(R"("first_k_dense_replace": 0, "index_topk_freq": 2,
    "indexer_types": ["full", "full", "full", "shared", "shared", "shared", "full", "shared"],
    "mlp_layer_types": ["dense", "dense", "dense", "sparse", "sparse", "sparse", "sparse", "sparse"])")),
            Describe(glm));

  ASSERT_OK_AND_ASSIGN(const ModelSpec qwen, ConfigWith(R"({"model_type": "qwen3_moe",
    "num_hidden_layers": 4, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
    "decoder_sparse_step": 2, "mlp_only_layers": [3, 99]})"));
  EXPECT_EQ(LayersWith(qwen, "mlp.gate.weight"), (std::vector<bool>{false, true, false, false}));
}

TEST(FamiliesTest, NamesWhatIsWrongWithAGlm) {
  for (const auto& [more, name] : std::vector<std::pair<const char*, const char*>>{
           {R"("scoring_func": "softmax")", "scoring_func"},
           {R"("rope_interleave": false)", "rope_interleave"},
           {R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 32]})",
            "fp8"}}) {
    EXPECT_THAT(GlmWith(more), FailsWith(kUnimplemented, name));
  }
  for (const auto& [more, name] : std::vector<std::pair<const char*, const char*>>{
           {R"("num_experts_per_tok": 17)", "num_experts_per_tok"},
           {R"("n_group": 5)", "n_group is 5"},
           {R"("n_group": 8, "num_experts_per_tok": 3)", "topk_group is 1"},
           {R"("q_lora_rank": null)", "q_lora_rank"},
           {R"("qk_rope_head_dim": 10)", "qk_rope_head_dim"},
           {R"("indexer_types": ["full"])", "indexer_types"},
           {R"("mlp_layer_types": 3)", "mlp_layer_types"},
           {R"("index_topk_pattern": "FFFF")", "index_topk_pattern"},
           {R"("index_topk_pattern": "SFFFFFFF")", "first layer"}}) {
    EXPECT_THAT(GlmWith(more), FailsWith(kInvalidArgument, name));
  }
}

TEST(FamiliesTest, GemmaHasTwoKindsOfLayerInBothSpellings) {
  const auto gemma = [](std::string_view more) {
    return ConfigWith(fmt::format(R"({{"model_type": "gemma3_text", "num_hidden_layers": 3,
      "num_key_value_heads": 2, "sliding_window": 9, {}}})",
                                  more));
  };
  for (const char* spelling :
       {R"("sliding_window_pattern": 2, "rope_local_base_freq": 500,
           "rope_scaling": {"rope_type": "linear", "factor": 8})",
        R"("layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
           "rope_parameters": {"sliding_attention": {"rope_theta": 500},
             "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 1e6}})"}) {
    ASSERT_OK_AND_ASSIGN(const ModelSpec model, gemma(spelling));
    EXPECT_THAT(model.DeclareNeeds({}).shapes.attention,
                ElementsAre(AttentionShape{6, 2, 256, 9}, AttentionShape{6, 2, 256}));
    EXPECT_THAT(model.DeclareNeeds({}).rotaries,
                ElementsAre(Rotary{{500}, 256}, Rotary{{1e6, LinearScaling{8}}, 256}));
    EXPECT_EQ(model.DeclareCache({}).windows(), (WindowTables{.tables = 2, .window = 9}));
    EXPECT_TRUE(model.tied_head);
  }
  for (const auto& [more, name] : std::vector<std::pair<const char*, const char*>>{
           {R"("final_logit_softcapping": 30)", "final_logit_softcapping"},
           {R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
           {R"("hidden_activation": "gelu")", "hidden_activation"}}) {
    EXPECT_THAT(gemma(more), FailsWith(kUnimplemented, name));
  }
  EXPECT_THAT(gemma(R"("rope_parameters": {"rope_theta": 9})"),
              FailsWith(kInvalidArgument, "rope_parameters"));
}

TEST(FamiliesTest, Gemma4HasItsGlobalHeadsInBothSpellings) {
  const auto gemma = [](std::string_view more) {
    return ConfigWith(fmt::format(R"({{"model_type": "gemma4_text", "num_key_value_heads": 2,
      "hidden_size_per_layer_input": 0, "attention_k_eq_v": true, {}}})",
                                  more));
  };
  for (const char* spelling :
       {R"("num_global_key_value_heads": 1)",
        R"("per_layer_config": {"01": {"head_dim": 512, "num_key_value_heads": 1}})"}) {
    ASSERT_OK_AND_ASSIGN(const ModelSpec model, gemma(spelling));
    EXPECT_THAT(model.DeclareNeeds({}).shapes.attention,
                ElementsAre(AttentionShape{6, 2, 256, 512}, AttentionShape{6, 1, 512}));
    EXPECT_THAT(LayersWith(model, "v_proj.weight"), ElementsAre(true, false));
  }
  for (const auto& [more, name] : std::vector<std::pair<const char*, const char*>>{
           {R"("num_kv_shared_layers": 1)", "num_kv_shared_layers"},
           {R"("use_bidirectional_attention": "all")", "use_bidirectional_attention"},
           {R"("per_layer_config": {"1": {"sliding_window": 3}})", "sliding_window"},
           {R"("rope_scaling": {"rope_type": "linear"})", "rope_scaling"}}) {
    EXPECT_THAT(gemma(more), FailsWith(kUnimplemented, name));
  }
  EXPECT_THAT(gemma(R"("per_layer_config": {"2": {}})"),
              FailsWith(kInvalidArgument, "per_layer_config"));
}

TEST(FamiliesTest, GlmHasTwoNamesForItsTypeOfLayer) {
  EXPECT_OK(
      GlmWith(R"("layer_types": ["deepseek_sparse_attention", "indexed_attention"])").status());
  EXPECT_THAT(GlmWith(R"("layer_types": ["full_attention"])"), FailsWith(kUnimplemented, "full"));
}

TEST(FamiliesTest, LongRopeEndsTheContextWhereItsListsWouldChange) {
  const auto phi = [](std::string_view long_factor) {
    return ConfigWith(fmt::format(R"({{"model_type": "phi3", "partial_rotary_factor": 0.25,
      "original_max_position_embeddings": 200, "sliding_window": 500,
      "rope_scaling": {{"type": "su", "short_factor": [1, 2], "long_factor": {}}}}})",
                                  long_factor));
  };
  ASSERT_OK_AND_ASSIGN(const ModelSpec published, phi("[1, 9]"));
  EXPECT_EQ(published.max_context, 200);
  EXPECT_THAT(published.DeclareNeeds({}).shapes.attention, ElementsAre(AttentionShape{6, 6, 16}));
  ASSERT_OK_AND_ASSIGN(const ModelSpec one_list, phi("[1, 2]"));
  EXPECT_EQ(one_list.max_context, 1000);
  EXPECT_THAT(one_list.DeclareNeeds({}).shapes.attention,
              ElementsAre(AttentionShape{6, 6, 16, 500}));
  EXPECT_THAT(phi("[1]"), FailsWith(kInvalidArgument, "rope_scaling.long_factor"));
}

TEST(FamiliesTest, NamesABadField) {
  for (const auto& [changes, name] : std::vector<std::pair<const char*, const char*>>{
           {R"({"hidden_size": null})", "config.json: hidden_size is missing"},
           {R"({"hidden_size": "96"})", R"(hidden_size is "96")"},
           {R"({"hidden_size": 96.5})", "96.5"},
           {R"({"hidden_size": 100000000000000000000})", "hidden_size"},
           {R"({"hidden_size": 5})", "head_dim is 0"},
           {R"({"num_attention_heads": 0})", "num_attention_heads is 0"},
           {R"({"num_key_value_heads": 4})", "num_key_value_heads is 4"},
           {R"({"head_dim": 15})", "head_dim is 15"},
           {R"({"rms_norm_eps": -1})", "rms_norm_eps is -1"},
           {R"({"tie_word_embeddings": 1})", "tie_word_embeddings"},
           {R"({"rope_theta": 0})", "rope_theta is 0"},
           {R"({"rope_scaling": "yarn"})", "rope_scaling"},
           {R"({"rope_parameters": {"rope_type": "default"}})", "rope_theta is missing"},
           {R"({"rope_scaling": {"rope_type": "llama3"}})", "rope_scaling.factor is missing"}}) {
    EXPECT_THAT(ConfigWith(changes), FailsWith(kInvalidArgument, name)) << changes;
  }
}

}  // namespace
}  // namespace reprise
