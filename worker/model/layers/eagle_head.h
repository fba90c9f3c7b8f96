// EAGLE-3: one layer, which pairs a token with the model's tapped states at the position before.
// Past the model's rows, its own result takes their place.
#pragma once

#include <memory>

#include "worker/model/layers/draft_head.h"
#include "worker/model/layers/taps.h"

namespace reprise {

struct EagleHeadConfig {
  TapsSpec taps;
  NormSpec state_norm;
  // Its mixer takes the embedding, after the layer's norm, and then the normalised state.
  LayerSpec layer;
  NormSpec final_norm;
  bool starts_from_normed = false;  // The residual starts as the state after its norm.
  bool hands_on_normed = false;     // The next draft gets the state after the final norm.
};

std::shared_ptr<const DraftHeadSpec> MakeEagleHead(EagleHeadConfig config);

}  // namespace reprise
