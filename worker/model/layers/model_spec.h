// A decoder as a list of layers: what a family makes of a config.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/model/layers/draft_head.h"

namespace reprise {

struct ModelSpec {
  TensorInfo embedding;  // Its rows may count padding that is no token.
  std::optional<float> embedding_scale;
  std::vector<LayerSpec> layers;
  NormSpec final_norm;
  std::optional<float> head_input_scale;  // And so of the logits.
  TensorInfo head;
  std::optional<float> logit_cap;  // As Operations::CapLogits has it.
  bool tied_head = false;          // The embedding serves in place of `head`.

  // The head that checkpoints of this family may have, or null, and whether the config says so.
  std::shared_ptr<const DraftHeadSpec> draft_head;
  bool announces_draft_head = false;
  DraftVocabulary draft_vocabulary;

  // The checkpoint has a tower for images too, and holds this model under other names.
  bool has_towers = false;

  int max_context = 0;
  // Layers of the same tensors that reach a longer context, but answer short prompts differently.
  struct Extension {
    std::vector<LayerSpec> layers;
    int max_context = 0;
  };
  std::optional<Extension> extension;
  float initializer_range = 0;  // The deviation of random weights.

  int hidden_size() const { return embedding.columns; }

  // These three include `draft_head`.
  TensorList ListTensors() const;
  CacheLayout DeclareCache(const RankShare& share) const;
  Needs DeclareNeeds(const RankShare& share) const;
};

}  // namespace reprise
