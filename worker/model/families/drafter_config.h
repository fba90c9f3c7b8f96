// Turns a trained drafter's config into its layers: EAGLE-3 or DFlash, as their authors publish
// them or in the format of the `speculators` library.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/json.h"
#include "worker/model/layers/model_spec.h"

namespace reprise {

// Stands before the names of a drafter's tensors, which are listed among the model's.
inline constexpr std::string_view kDrafterPrefix = "drafter.";

struct DrafterConfig {
  std::shared_ptr<const DraftHeadSpec> head;
  int vocabulary = 0;  // How many of the model's ids it picks from.
  bool ignores_embedding_scale = false;
};

// `has_tensor` tells names apart that no key does. INVALID_ARGUMENT for a bad field or a drafter
// of another model, and UNIMPLEMENTED for a feature that Reprise lacks. Each names its cause.
StatusOr<DrafterConfig> ReadDrafterConfig(const Json& config, const ModelSpec& model,
                                          absl::FunctionRef<bool(const std::string&)> has_tensor);

}  // namespace reprise
