#pragma once

#include <memory>

#include "common/base/status.h"
#include "kernels/contract/backend.h"
#include "worker/model/checkpoint.h"
#include "worker/model/model.h"
#include "worker/model/shard.h"

namespace reprise {

// Puts a checkpoint's weights on `backend`, which must outlive the model. The checkpoint need not.
// `slices` is a power of two up to kMaxSlices. It is part of the arithmetic, so of the fingerprint.
StatusOr<std::unique_ptr<Model>> LoadModel(Backend& backend, const Checkpoint& checkpoint,
                                           int slices = kDefaultSlices);

}  // namespace reprise
