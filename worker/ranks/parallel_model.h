// A model over several ranks, which looks to the engine like a model on one.
#pragma once

#include <memory>
#include <span>

#include "worker/model/model.h"
#include "worker/ranks/group.h"

namespace reprise::ranks {

// Waits for the ranks of `group`, all of which have been added, to load their shards of `config`.
// The model's memory is stated so that whatever fits rank 0's backend fits every rank's.
StatusOr<std::unique_ptr<Model>> MakeParallelModel(std::unique_ptr<Group> group,
                                                   ModelTraits traits);

// Ranks as threads of this process, one for each of `backends`, which must outlive the model.
StatusOr<std::unique_ptr<Model>> LoadOnThreads(std::span<Backend* const> backends,
                                               const Connector& connect,
                                               const Checkpoint& checkpoint,
                                               const GroupOptions& options);

}  // namespace reprise::ranks
