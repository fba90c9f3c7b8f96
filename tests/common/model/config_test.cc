// Model files, and the generation defaults that are read from them.
#include <nlohmann/json.hpp>

#include "common/base/file.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/support_check.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;

ModelFiles FilesOf(ModelFiles::Contents contents) { return ModelFiles(std::move(contents)); }

TEST(ModelFilesTest, ReadsTheKnownFilesOfAFolder) {
  const TempDir folder;
  ASSERT_OK(WriteFileAtomically(folder.path() / "chat_template.jinja", "\xEF\xBB\xBFone\r\ntwo"));
  ASSERT_OK(WriteFileAtomically(folder.path() / "notes.txt", "other"));
  ASSERT_OK_AND_ASSIGN(const ModelFiles files, ModelFiles::Read(folder.path()));
  EXPECT_EQ(files.contents(), (ModelFiles::Contents{{"chat_template.jinja", "one\ntwo"}}));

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
