// Turns a checkpoint's config into its layers, by the family that its `model_type` names.
#pragma once

#include "common/base/status.h"
#include "common/checkpoint/model_files.h"
#include "worker/model/layers/model_spec.h"

namespace reprise {

// NOT_FOUND without config.json, INVALID_ARGUMENT for a bad field, and UNIMPLEMENTED for a feature
// that Reprise lacks. Each names its cause.
StatusOr<ModelSpec> ReadModelSpec(const ModelFiles& files);

// The same, for a caller that has read the format that the files name.
StatusOr<ModelSpec> ReadModelSpec(const ModelFiles& files, WeightFormat format);

// The same, for a caller that only asks whether the model can be served.
Status CheckModelSpec(const ModelFiles& files);

}  // namespace reprise
