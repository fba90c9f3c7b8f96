#pragma once

#include "common/base/sha256.h"
#include "kernels/contract/backend.h"
#include "worker/model/model.h"

namespace reprise {

// Runs attention alone, on synthetic KV, at positions that a short run of the model never reaches:
// rows on either side of each boundary between key tiles or spans, or where selection starts, in
// prefill-shaped and decode-shaped steps, alone and batched. A difference is DATA_LOSS. The digest
// depends on the backend's arithmetic and the shape of the model's attention alone. It frees what
// it allocates.
StatusOr<Sha256Digest> CheckAttention(Backend& backend, const ModelTraits& model, int page_tokens);

}  // namespace reprise
