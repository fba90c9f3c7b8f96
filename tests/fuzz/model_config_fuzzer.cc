// The input stands for each of a checkpoint's small JSON files at once. What is accepted keeps the
// promises of the headers, on which the code that sizes memory relies.
#include <algorithm>
#include <cmath>

#include "common/chat/chat_template.h"
#include "common/checkpoint/generation_defaults.h"
#include "tests/fuzz/fuzzer.h"
#include "worker/model/families/families.h"

namespace reprise {
namespace {

void CheckSpec(const ModelSpec& model) {
  REPRISE_CHECK(!model.layers.empty() && model.max_context >= 2 && model.final_norm.epsilon > 0);
  REPRISE_CHECK(model.hidden_size() > 0 && model.embedding.rows > 0);
  REPRISE_CHECK(model.DeclareCache({}).WidestRow() > 0);
  const Needs needs = model.DeclareNeeds({});
  for (const auto& [name, bytes] : needs.scratch_row_bytes) REPRISE_CHECK(bytes > 0);
  for (const Rotary& rotary : needs.rotaries) {
    REPRISE_CHECK(rotary.dim % 2 == 0 && std::isfinite(rotary.rope.theta));
  }
  for (const AttentionShape& shape : needs.shapes.attention) {
    REPRISE_CHECK(std::min({shape.heads, shape.kv_heads, shape.head_dim}) > 0);
    REPRISE_CHECK(shape.heads % shape.kv_heads == 0);
  }
  if (const auto& experts = needs.shapes.experts) {
    const Routing& routing = experts->routing;
    REPRISE_CHECK(routing.chosen > 0 && routing.chosen <= routing.experts && experts->ffn > 0);
    REPRISE_CHECK(routing.chosen <= routing.experts / routing.groups * routing.chosen_groups);
  }
  if (const auto& latent = needs.shapes.latent; latent && latent->selects_keys()) {
    REPRISE_CHECK(latent->rotary_dim <= latent->index_dim);
    REPRISE_CHECK(model.DeclareCache({}).PlacesOf(0).size() == 2);  // The first has an indexer.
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
  const StatusOr<ModelSpec> config = ReadModelSpec(files);
  if (!IsRefusal(config.status(), {kInvalidArgument, kUnimplemented})) CheckSpec(*config);
  const StatusOr<GenerationDefaults> defaults = ParseGenerationDefaults(files);
  if (!IsRefusal(defaults.status())) CheckDefaults(*defaults);
  IsRefusal(ChatTemplate::Load(files).status());
}

}  // namespace reprise
