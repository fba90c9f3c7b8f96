#pragma once

#include <cstdint>

#include "common/hub/hub.h"
#include "worker/config/options.h"
#include "worker/engine/engine_options.h"
#include "worker/model/checkpoint.h"

namespace reprise {

// The defaults on a GPU. 33 tiles of 128 rows let attention and most products fill the 132
// multiprocessors of an H100 or H200 in whole rounds. The long step makes long prefills a few
// percent faster, and is taken where its memory costs the KV pool little.
inline constexpr int kGpuStepTokens = 4224;
inline constexpr int kLongGpuStepTokens = 2 * kGpuStepTokens;

struct DeviceFacts {
  bool is_gpu = false;
  bool asynchronous = false;
  int64_t free_bytes = 0;     // With the weights loaded.
  int64_t adapter_bytes = 0;  // How many of those are for adapters, on each rank.
};

// Whether --draft has a use for the checkpoint's own draft head.
DraftHeadUse ChooseDraftHeadUse(const SizingOptions& options);
// Fetches `parts` of any --draft-model, and has the checkpoint use it. INVALID_ARGUMENT if --draft
// needs a head that the checkpoint lacks.
Status PrepareDrafts(const SizingOptions& options, ModelParts parts, Checkpoint& checkpoint);

// --tp, or its default. `gpus` is how many this process sees, and 0 for a worker on the CPU.
// FAILED_PRECONDITION if they are too few for the ranks that it is to run.
StatusOr<int> ChooseRanks(const PlacementOptions& options, int slices, int gpus);

// Settles what `options` leave open, the size of the KV pool above all. If the pool cannot fit the
// device, or cannot hold one whole context, the error gives the sizes and the flags to change.
StatusOr<EngineOptions> SizeEngine(const SizingOptions& options, const Model& model,
                                   const DeviceFacts& device);

}  // namespace reprise
