// The parts of config.json that only some models have. Each function fills its part of `config`,
// whose type and layer count are set, and leaves it empty in a model without that part.
#pragma once

#include "common/base/json.h"
#include "common/checkpoint/model_config.h"

namespace reprise {

Status ReadExperts(const Json& object, ModelConfig& config);
Status ReadLatentAttention(const Json& object, ModelConfig& config);
Status ReadQuantization(const Json& object, ModelConfig& config);

// For a format that only one of kQuantizationFileNames names. Errors name that file.
Status ReadQuantizationFiles(const ModelFiles& files, ModelConfig& config);

}  // namespace reprise
