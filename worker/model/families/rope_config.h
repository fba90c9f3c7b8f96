#pragma once

#include <string_view>

#include "common/base/json.h"
#include "common/base/status.h"
#include "worker/model/layers/rotary_table.h"

namespace reprise {

// The object that holds a model's RoPE parameters, which may be empty, and its key in `config`.
struct RopeParameters {
  std::string_view key;
  const Json& object;
};
RopeParameters FindRopeParameters(const Json& config);

// For a model with one kind of RoPE. transformers 4 writes rope_theta beside rope_scaling, and
// transformers 5 puts both in rope_parameters. Where a file mixes them, this follows
// transformers 5.
StatusOr<RopeConfig> ReadRope(const Json& config, int max_context);

// The same, for a family that honours partial_rotary_factor.
StatusOr<RopeConfig> ReadPartialRope(const Json& config, int head_dim, int max_context);

// Reads `parameters`, which messages call `name`. What they lack is looked for in `config`.
StatusOr<RopeConfig> ReadRopeParameters(const Json& parameters, std::string_view name,
                                        const Json& config, double default_theta, int max_context);

// For a model with parameters for each type of layer. YaRN is refused, since transformers passes
// over some of its settings there.
StatusOr<RopeConfig> ReadRopeOfLayerType(const Json& parameters, std::string_view type,
                                         double default_theta, int max_context);

// Qwen's instructions for long contexts add YaRN and leave max_position_embeddings as it was.
int ContextWith(const RopeConfig& rope, int max_context);

}  // namespace reprise
