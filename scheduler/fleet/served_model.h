#pragma once

#include <memory>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/chat/prompt_builder.h"
#include "common/checkpoint/generation_defaults.h"

namespace reprise {

// The scheduler's half of a model: everything about it that is text. Immutable.
struct ServedModel {
  // Fails, naming the file, if one is broken.
  static StatusOr<std::shared_ptr<const ServedModel>> Create(const ModelFiles& files,
                                                             int vocabulary,
                                                             const ChatOptions& options);

  // Null if it has none.
  const Tokenizer* tokenizer() const { return prompts ? &prompts->tokenizer() : nullptr; }

  int vocabulary = 0;
  int max_context = 0;  // The model's own. 0 if only its workers can read its config.json.
  GenerationDefaults defaults;
  std::vector<TokenId> eos_ids;
  std::unique_ptr<const PromptBuilder> prompts;  // Null for a model without a tokenizer.
};

}  // namespace reprise
