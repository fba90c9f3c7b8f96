#pragma once

#include "kernels/contract/backend.h"

namespace reprise {

// Runs attention alone, on synthetic KV, at positions that a short run of the model never reaches:
// rows on either side of each boundary between key tiles or spans, or where selection starts, in
// prefill-shaped and decode-shaped steps, alone and batched. A difference is DATA_LOSS. It frees
// what it allocates.
Status CheckAttention(Backend& backend, const LayerShapes& shapes, int page_tokens);

}  // namespace reprise
