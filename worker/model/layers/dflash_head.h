// DFlash: a few layers that fill in a block of placeholders at once. In each of them, the keys and
// values of the positions before the block come straight from the model's tapped states.
#pragma once

#include <memory>
#include <vector>

#include "worker/model/layers/draft_head.h"
#include "worker/model/layers/taps.h"

namespace reprise {

struct DflashHeadConfig {
  TapsSpec taps;
  NormSpec state_norm;
  std::vector<LayerSpec> layers;
  NormSpec final_norm;
  DraftBlock block;
  int block_rows = 0;  // As it was trained. A step may run fewer.
};

std::shared_ptr<const DraftHeadSpec> MakeDflashHead(DflashHeadConfig config);

}  // namespace reprise
