// The input stands for each of a checkpoint's small JSON files at once. What is accepted keeps the
// promises of the headers, on which the code that sizes memory relies.
#include <algorithm>
#include <cmath>

#include "common/chat/chat_template.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/model_config.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

void CheckConfig(const ModelConfig& config) {
  REPRISE_CHECK(std::min({config.layers, config.hidden_size, config.ffn_size, config.heads,
                          config.kv_heads, config.head_dim, config.embedding_rows}) > 0);
  REPRISE_CHECK(config.heads % config.kv_heads == 0 && config.max_context >= 2);
  REPRISE_CHECK(config.norm_epsilon > 0 && std::isfinite(config.rope.theta));
  if (const ExpertConfig& experts = config.experts; experts.count > 0) {
    REPRISE_CHECK(experts.chosen > 0 && experts.chosen <= experts.count && experts.ffn_size > 0);
    REPRISE_CHECK(std::ssize(experts.layers) >= config.layers);
  }
  if (const auto& latent = config.latent) {
    REPRISE_CHECK(std::ssize(latent->indexed_layers) >= config.layers && latent->indexed_layers[0]);
    REPRISE_CHECK(latent->rotary_dim % 2 == 0 && latent->rotary_dim <= latent->index_dim);
  } else {
    REPRISE_CHECK(config.head_dim % 2 == 0);
  }
}

void CheckDefaults(const GenerationDefaults& defaults) {
  const float temperature = defaults.temperature.value_or(0);
  REPRISE_CHECK(temperature == 0 || temperature >= 1e-6F);
  REPRISE_CHECK(defaults.top_k.value_or(0) >= 0 && defaults.top_p.value_or(1) <= 1);
  for (const TokenId id : defaults.eos_ids) REPRISE_CHECK(id >= 0 && id < kMaxVocabulary);
}

}  // namespace

void Fuzz(std::string_view input) {
  using enum absl::StatusCode;
  ModelFiles::Contents contents;
  for (const std::string_view name : {kConfigFile, kGenerationConfigFile, kTokenizerConfigFile}) {
    contents.emplace(name, input);
  }
  const ModelFiles files(std::move(contents));
  const StatusOr<ModelConfig> config = ParseModelConfig(files);
  if (!IsRefusal(config.status(), {kInvalidArgument, kUnimplemented})) CheckConfig(*config);
  const StatusOr<GenerationDefaults> defaults = ParseGenerationDefaults(files);
  if (!IsRefusal(defaults.status())) CheckDefaults(*defaults);
  IsRefusal(ChatTemplate::Load(files).status());
}

}  // namespace reprise
