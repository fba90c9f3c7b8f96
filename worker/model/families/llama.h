#pragma once

#include "absl/functional/function_ref.h"
#include "worker/model/families/standard_names.h"

namespace reprise {

// For a family whose config is a Llama's, and whose layers `make_layer` makes of a Llama's
// attention.
StatusOr<ModelSpec> ReadLlamaLike(
    const Json& config, WeightFormat format, const DecoderDefaults& defaults,
    absl::FunctionRef<LayerSpec(const LayerNames&, AttentionConfig)> make_layer);

}  // namespace reprise
