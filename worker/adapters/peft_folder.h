// Reads a LoRA adapter from the folder in which peft saved it.
#pragma once

#include <filesystem>

#include "worker/adapters/adapter_layout.h"

namespace reprise {

// Every tensor and every key of the config is honoured, or refused by name. Factors are rounded to
// bf16. If `root` is not empty, a relative `folder` starts there, and it is PERMISSION_DENIED for a
// file to lie outside it, also by way of a symbolic link.
StatusOr<AdapterWeights> ReadPeftFolder(const std::filesystem::path& folder,
                                        const std::filesystem::path& root,
                                        const Checkpoint& checkpoint, const AdapterLayout& layout);

}  // namespace reprise
