// Latent attention over keys that an indexer selects, as in GLM-5.
//
// All heads share one cached row for each token: a latent and a rotary key. Queries are brought
// into the latent's space ("absorbed"), in prefill as in decode, so both write the same bits.
#pragma once

#include <cstdint>

#include "kernels/numerics/bf16.h"

namespace reprise {

// A layer's latent cache is [pages][page_tokens][cached_dim()], and its index cache is
// [pages][page_tokens][index_dim], on every backend. The pages are those of ProgramSpec::kv. Like
// the KV cache, both hold only finite numbers.
struct LatentShape {
  int heads = 0;  // This rank's. 0 in other models.
  int query_rank = 0;
  int latent_dim = 0;
  int plain_dim = 0;  // The part of a query head that is not rotated.
  int rotary_dim = 0;
  int index_heads = 0;  // All of them, on every rank.
  int index_dim = 0;
  int index_topk = 0;
  // Positions below this hold no key: none is selected, and no step runs a row there.
  int first_key = 0;

  REPRISE_HOST_DEVICE int cached_dim() const { return latent_dim + rotary_dim; }
  REPRISE_HOST_DEVICE int query_dim() const { return plain_dim + rotary_dim; }
  // How many keys a row at `position` selects from.
  REPRISE_HOST_DEVICE int CandidateKeys(int position) const { return position + 1 - first_key; }
};

}  // namespace reprise
