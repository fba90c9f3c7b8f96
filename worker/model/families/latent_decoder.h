// The decoder that DeepSeek-V3 and GLM-5 share: latent attention, experts beside a shared one, and
// an MTP head.
#pragma once

#include <vector>

#include "worker/model/families/decoder_config.h"
#include "worker/model/layers/model_spec.h"

namespace reprise {

struct LatentDecoder {
  DecoderConfig decoder;
  RopeConfig rope;
  LatentShape latent;
  int value_dim = 0;
  Routing routing;
  int expert_width = 0;
  int shared_width = 0;      // 0 if there is no shared expert.
  std::vector<bool> sparse;  // By layer: whether it has experts.
  // By layer: whether it has an indexer of its own. Empty if all attend to all keys.
  std::vector<bool> indexed;
  bool announces_mtp = false;
};

// Reads all but `rope` and the indexers.
StatusOr<LatentDecoder> ReadLatentDecoder(const Json& config, const DecoderDefaults& defaults);

// Adds the indexers' sizes to `shape`.
Status ReadIndexerShape(const Json& config, LatentShape& shape);

ModelSpec MakeLatentModel(const LatentDecoder& model, WeightFormat format);

}  // namespace reprise
