// Multi-token prediction (MTP): one more layer, which pairs a token with the model's final state at
// the position before.
#pragma once

#include <memory>
#include <string>

#include "worker/model/layers/draft_head.h"

namespace reprise {

struct MtpHeadConfig {
  std::string prefix;  // Of the names of all its tensors.
  NormSpec embedding_norm, state_norm;
  TensorInfo input;  // Its columns take the embedding, and then the state.
  LayerSpec layer;
  NormSpec final_norm;
};

std::shared_ptr<const DraftHeadSpec> MakeMtpHead(MtpHeadConfig config);

}  // namespace reprise
