#pragma once

#include <memory>

#include "common/base/status.h"
#include "kernels/contract/backend.h"
#include "worker/model/checkpoint.h"
#include "worker/model/layers/rank_share.h"
#include "worker/model/model.h"

namespace reprise {

// Puts a checkpoint's weights on `backend`, which must outlive the model. The checkpoint need not.
// `slices` is a power of two up to kMaxSlices. It is part of the arithmetic, so of the fingerprint.
// RESOURCE_EXHAUSTED, before anything is read, if the weights cannot fit.
StatusOr<std::unique_ptr<Model>> LoadModel(Backend& backend, const Checkpoint& checkpoint,
                                           int slices = kDefaultSlices);

// The shard of one rank of `communicator`, which must outlive it. Every rank must make the same
// calls, which worker/ranks sees to. The shard's KV rows have zeros for other ranks' heads.
StatusOr<std::unique_ptr<Model>> LoadShard(Backend& backend, const Checkpoint& checkpoint,
                                           int slices, Communicator& communicator);

// The same with no matrix filled in, for a caller that only asks for sizes. A null `communicator`
// stands for one rank.
StatusOr<std::unique_ptr<Model>> LayOutShard(Backend& backend, const Checkpoint& checkpoint,
                                             int slices, Communicator* communicator);

}  // namespace reprise
