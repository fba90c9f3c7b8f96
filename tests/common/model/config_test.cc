// Model files, and the config and generation defaults that are read from them.
#include <nlohmann/json.hpp>

#include "common/base/file.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/model_config.h"
#include "common/checkpoint/support_check.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;

ModelFiles FilesOf(ModelFiles::Contents contents) { return ModelFiles(std::move(contents)); }

// A small Llama's config, with `changes` merged in. A null removes a field.
StatusOr<ModelConfig> ConfigWith(std::string_view changes) {
  Json config = *ParseJson(R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 96,
    "intermediate_size": 256, "num_attention_heads": 6, "vocab_size": 100,
    "max_position_embeddings": 1000})");
  config.merge_patch(*ParseJson(changes));
  return ParseModelConfig(FilesOf({{"config.json", DumpJson(config)}}));
}

TEST(ModelFilesTest, ReadsTheKnownFilesOfAFolder) {
  const TempDir folder;
  ASSERT_OK(WriteFileAtomically(folder.path() / "chat_template.jinja", "\xEF\xBB\xBFone\r\ntwo"));
  ASSERT_OK(WriteFileAtomically(folder.path() / "notes.txt", "other"));
  ASSERT_OK_AND_ASSIGN(const ModelFiles files, ModelFiles::Read(folder.path()));
  EXPECT_EQ(files.contents(), (ModelFiles::Contents{{"chat_template.jinja", "one\ntwo"}}));
  EXPECT_THAT(ParseModelConfig(files), FailsWith(kNotFound, "config.json"));

  create_symlink(folder.path() / "gone", folder.path() / "tokenizer.json");
  EXPECT_THAT(ModelFiles::Read(folder.path()), FailsWith(kNotFound, "tokenizer.json"));
  EXPECT_THAT(ModelFiles::Read(folder.path() / "none"), FailsWith(kNotFound, "none"));
}

TEST(ModelFilesTest, TheHashFollowsMeaningAndNotLayout) {
  const auto hash = [](const char* name, const char* text) {
    return *FilesOf({{name, text}}).Hash();
  };
  const Sha256Digest plain = hash("config.json", R"({"a": [1, 2], "b": {"c": "d", "e": 1}})");
  EXPECT_EQ(plain,
            hash("config.json", "\xEF\xBB\xBF{\"b\":{\"e\":1,\"c\":\"d\"},\r\n\"a\":[1,2]}"));
  EXPECT_NE(plain, hash("config.json", R"({"a": [2, 1], "b": {"c": "d", "e": 1}})"));
  EXPECT_NE(plain, hash("config.json", R"({"a": [1, 2], "b": {"c": "d"}, "e": 1})"));
  EXPECT_NE(plain, hash("config.json", R"({"a": [1, 2], "b": {"c": "d", "e": "1"}})"));
  EXPECT_NE(plain, hash("tokenizer.json", R"({"a": [1, 2], "b": {"c": "d", "e": 1}})"));
  EXPECT_NE(hash("chat_template.jinja", "a b"), hash("chat_template.jinja", "a  b"));
  EXPECT_THAT(FilesOf({{"config.json", "{"}}).Hash(), FailsWith(kInvalidArgument, "config.json"));
}

TEST(ModelFilesTest, CountsTheTokenizersIds) {
  const auto count = [](const char* text) { return CountTokenIds(*ParseJson(text)); };
  EXPECT_EQ(*count(R"({"model": {"vocab": {"a": 1, "b": 0}}})"), 2);
  EXPECT_EQ(*count(R"({"model": {"vocab": {"a": 0}}, "added_tokens": [{"id": 1}]})"), 2);
  EXPECT_THAT(count(R"({"model": {"vocab": {"a": -4}}})"), FailsWith(kInvalidArgument, "-4"));
  EXPECT_THAT(count(R"({"model": 3})"), FailsWith(kInvalidArgument, "model.vocab"));
}

TEST(ModelConfigTest, EachFamilyHasItsOptionsAndDefaults) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig llama, ConfigWith("{}"));
  EXPECT_EQ(llama, (ModelConfig{.model_type = "llama",
                                .layers = 2,
                                .hidden_size = 96,
                                .ffn_size = 256,
                                .heads = 6,
                                .kv_heads = 6,
                                .head_dim = 16,
                                .embedding_rows = 100,
                                .max_context = 1000,
                                .norm_epsilon = 1e-6F,
                                .rope = {.theta = 10'000},
                                .initializer_range = 0.02F}));
  ASSERT_OK_AND_ASSIGN(const ModelConfig qwen2, ConfigWith(R"({"model_type": "qwen2",
    "attention_bias": true, "sliding_window": 128, "use_sliding_window": false})"));
  EXPECT_TRUE(qwen2.qkv_bias && !qwen2.qk_norm);
  ASSERT_OK_AND_ASSIGN(const ModelConfig qwen3, ConfigWith(R"({"model_type": "qwen3"})"));
  EXPECT_TRUE(!qwen3.qkv_bias && qwen3.qk_norm);
  EXPECT_EQ(qwen3.head_dim, 128);
}

TEST(ModelConfigTest, ReadsBothSpellingsOfRope) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig older, ConfigWith(R"({"rope_theta": 5e5, "rope_scaling":
    {"type": "yarn", "factor": 4, "original_max_position_embeddings": 1000}})"));
  ASSERT_OK_AND_ASSIGN(const ModelConfig newer, ConfigWith(R"({"rope_parameters":
    {"rope_theta": 500000, "rope_type": "yarn", "factor": 4.0}})"));
  EXPECT_EQ(older, newer);
  EXPECT_EQ(newer.rope, (RopeConfig{5e5, YarnScaling{.factor = 4, .original_context = 1000}}));
  EXPECT_EQ(newer.max_context, 4000);
}

TEST(ModelConfigTest, RefusesWhatItCannotRunByName) {
  for (const auto& [changes, name] : std::vector<std::pair<const char*, const char*>>{
           {R"({"model_type": "mistral"})", "mistral"},
           {R"({"model_type": null})", "model_type"},
           {R"({"quantization_config": {"quant_method": "fp8"}})", "fp8"},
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
StatusOr<ModelConfig> GlmWith(std::string_view more) {
  return ConfigWith(fmt::format(R"({{"model_type": "glm_moe_dsa", "num_hidden_layers": 8,
    "n_routed_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
    "q_lora_rank": 8, "kv_lora_rank": 16, "qk_nope_head_dim": 12, "qk_rope_head_dim": 4,
    "v_head_dim": 20, "head_dim": 12, "index_n_heads": 2, "index_head_dim": 8, "index_topk": 5,
    {}}})",
                                more)
                        .c_str());
}

TEST(ModelConfigTest, ReadsWhichLayersHaveExpertsAndIndexersInEverySpelling) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig glm,
                       GlmWith(R"("index_topk_freq": 4, "index_skip_topk_offset": 3)"));
  EXPECT_EQ(glm.head_dim, 20);
  EXPECT_EQ(glm.latent->indexed_layers,
            (std::vector<bool>{true, true, true, false, false, false, true, false}));
  EXPECT_EQ(glm.experts.layers,
            (std::vector<bool>{false, false, false, true, true, true, true, true}));
  EXPECT_EQ(*GlmWith(R"("index_topk_pattern": "FFFSSSFS")"), glm);
  EXPECT_EQ(*GlmWith(R"("first_k_dense_replace": 0, "index_topk_freq": 2,
    "indexer_types": ["full", "full", "full", "shared", "shared", "shared", "full", "shared"],
    "mlp_layer_types": ["dense", "dense", "dense", "sparse", "sparse", "sparse", "sparse", "sparse"])"),
            glm);

  ASSERT_OK_AND_ASSIGN(const ModelConfig qwen, ConfigWith(R"({"model_type": "qwen3_moe",
    "num_hidden_layers": 4, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
    "decoder_sparse_step": 2, "mlp_only_layers": [3, 99]})"));
  EXPECT_EQ(qwen.experts.layers, (std::vector<bool>{false, true, false, false}));
}

TEST(ModelConfigTest, NamesWhatIsWrongWithAGlm) {
  for (const auto& [more, name] : std::vector<std::pair<const char*, const char*>>{
           {R"("n_group": 8)", "n_group"},
           {R"("scoring_func": "softmax")", "scoring_func"},
           {R"("rope_interleave": false)", "rope_interleave"},
           {R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 32]})",
            "fp8"}}) {
    EXPECT_THAT(GlmWith(more), FailsWith(kUnimplemented, name));
  }
  for (const auto& [more, name] : std::vector<std::pair<const char*, const char*>>{
           {R"("num_experts_per_tok": 17)", "num_experts_per_tok"},
           {R"("q_lora_rank": null)", "q_lora_rank"},
           {R"("qk_rope_head_dim": 10)", "qk_rope_head_dim"},
           {R"("indexer_types": ["full"])", "indexer_types"},
           {R"("mlp_layer_types": 3)", "mlp_layer_types"},
           {R"("index_topk_pattern": "FFFF")", "index_topk_pattern"},
           {R"("index_topk_pattern": "SFFFFFFF")", "first layer"}}) {
    EXPECT_THAT(GlmWith(more), FailsWith(kInvalidArgument, name));
  }
}

TEST(ModelConfigTest, NamesABadField) {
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

TEST(GenerationDefaultsTest, GathersEveryEndOfSequence) {
  ASSERT_OK_AND_ASSIGN(
      const GenerationDefaults defaults,
      ParseGenerationDefaults(
          FilesOf({{"config.json", R"({"eos_token_id": 7})"},
                   {"generation_config.json", R"({"eos_token_id": [9, 7, 2], "top_p": 0.5})"},
                   {"tokenizer_config.json", R"({"eos_token": "<end>"})"},
                   {"special_tokens_map.json", R"({"eos_token": {"content": "<done>"}})"}})));
  EXPECT_THAT(defaults.eos_ids, ElementsAre(2, 7, 9));
  EXPECT_THAT(defaults.eos_tokens, ElementsAre("<done>", "<end>"));
  EXPECT_EQ(defaults.top_p, 0.5F);
  EXPECT_EQ(defaults.temperature, std::nullopt);
}

TEST(GenerationDefaultsTest, OnlyValuesThatAskForSomethingEnterTheFingerprintOrAreRefused) {
  const auto files = [](const char* text) {
    return FilesOf({{"generation_config.json", text},
                    {"config.json", R"({"model_type": "llama", "num_hidden_layers": 1,
                        "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1,
                        "vocab_size": 8, "max_position_embeddings": 4096, "top_k": 5})"}});
  };
  for (const char* idle :
       {R"({"temperature": 0.6, "top_k": 20, "presence_penalty": 0, "frequency_penalty": -0.0})",
        R"({"max_length": 20})", R"({"max_length": 4096})", R"({"max_length": 4095})",
        R"({"max_new_tokens": 2048})", R"({"max_new_tokens": 1e12, "max_length": 9})",
        R"({"num_beams": 1, "length_penalty": 2, "typical_p": 1.0, "min_length": 0, "use_cache": 1,
            "bad_words_ids": null, "suppress_tokens": [], "token_healing": false, "mine": 7})"}) {
    EXPECT_EQ(DescribeDefaultsForFingerprint(files(idle)).value(), "") << idle;
    ASSERT_OK(RefuseOtherGenerationSettings(files(idle)));
  }
  for (const char* asking : {R"({"presence_penalty": 2})", R"({"frequency_penalty": -1})"}) {
    EXPECT_NE(DescribeDefaultsForFingerprint(files(asking)).value(), "") << asking;
  }
  EXPECT_NE(DescribeDefaultsForFingerprint(FilesOf({{"config.json", R"({"top_k": 5})"}})).value(),
            "");
}

TEST(GenerationDefaultsTest, KeepsToTheSamplersRanges) {
  const auto parse = [](const char* text) {
    return ParseGenerationDefaults(FilesOf({{"generation_config.json", text}}));
  };
  EXPECT_EQ(parse(R"({"do_sample": false, "temperature": 0.7})")->temperature, 0.0F);
  EXPECT_EQ(parse(R"({"temperature": 1e-9})")->temperature, 0.0F);
  EXPECT_EQ(parse(R"({"top_k": -1})")->top_k, 0);
  EXPECT_THAT(parse(R"({"top_p": 2})"),
              FailsWith(kInvalidArgument, "generation_config.json: top_p is 2"));
  EXPECT_THAT(parse(R"({"eos_token_id": [1, -1]})"), FailsWith(kInvalidArgument, "[1,-1]"));
}

}  // namespace
}  // namespace reprise
