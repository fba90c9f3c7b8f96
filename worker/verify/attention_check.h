#pragma once

#include "common/base/sha256.h"
#include "kernels/contract/backend.h"

namespace reprise {

// Runs attention alone, on synthetic KV, at positions that a short run of the model never reaches:
// rows on either side of each boundary between key tiles or spans, in prefill-shaped and
// decode-shaped steps, alone and batched. A difference is DATA_LOSS. The digest depends on the
// backend's arithmetic, the head size and the group size alone. It frees what it allocates.
StatusOr<Sha256Digest> CheckAttention(Backend& backend, const AttentionShape& shape,
                                      int page_tokens);

}  // namespace reprise
