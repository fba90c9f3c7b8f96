#pragma once

#include <filesystem>

#include "common/base/json.h"
#include "common/checkpoint/model_files.h"
#include "worker/model/layers/model_spec.h"
#include "worker/model/weights/tensor_source.h"

namespace reprise {

// A drafter's config.json. UNIMPLEMENTED for a file beside it, or a format, that is not supported.
StatusOr<ModelFiles> ReadDrafterFiles(const std::filesystem::path& folder);

// All that can be told without its weights.
Status CheckDrafterConfig(const std::filesystem::path& folder, ModelSpec model);

// Makes the drafter of `config` the draft head of `model`. `stored` has the tensors of both, the
// drafter's under kDrafterPrefix, and is null for random weights. A tensor that is missing,
// misshapen or of no known use is an error that names it.
Status AttachTrainedDrafter(const Json& config, const StoredTensors* stored, ModelSpec& model);

}  // namespace reprise
