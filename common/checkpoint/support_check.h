// Refuses, by name, what a model's folder asks for and Reprise would otherwise pass over.
#pragma once

#include <filesystem>

#include "common/base/status.h"
#include "common/checkpoint/model_files.h"

namespace reprise {

// UNIMPLEMENTED if the folder holds an adapter, which transformers would apply.
Status RefuseAdapter(const std::filesystem::path& folder);

// UNIMPLEMENTED for a generation setting that would change replies and is not honoured. A value
// that asks for nothing, such as one beam, passes.
Status RefuseOtherGenerationSettings(const ModelFiles& files);

// Some DFlash drafters keep their placeholder's embedding in this file, which is not supported.
inline constexpr std::string_view kMaskEmbeddingFile = "mask_embedding.pt";

}  // namespace reprise
