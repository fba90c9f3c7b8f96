// Models by name, from the Hugging Face hub, in the cache that its own tools share.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/checkpoint/model_files.h"

namespace reprise {

struct HubOptions {
  // Reads HF_ENDPOINT, HF_HUB_CACHE, HF_HOME, HF_TOKEN, HF_HUB_OFFLINE and their kin.
  static HubOptions FromEnvironment();

  std::string endpoint;
  std::filesystem::path cache;
  std::string token;   // Sent to the endpoint's own host and no other. May be empty.
  Status token_error;  // Why the token's file could not be read. Public models need none.
  bool offline = false;
  int stall_seconds = 10;     // A transfer that is silent for this long is tried again.
  bool show_progress = true;  // On standard error: a bar on a terminal, else a line for each file.
};

enum class ModelParts {
  kTextFiles,  // What ModelFiles reads.
  kEverything,
};

// Says from a model's text files whether its architecture can be served.
using ArchitectureCheck = Status (*)(const ModelFiles& files);

// Brings the hub's `name` (OWNER/NAME or OWNER/NAME@REVISION) up to date in the cache, and returns
// its folder. Files are checked against the hub's hashes, an interrupted download resumes, and any
// number of processes may do this at once. No weights are fetched for a model whose small files
// show that it cannot be served.
StatusOr<std::filesystem::path> PullModel(
    std::string_view name, ModelParts parts, ArchitectureCheck check,
    const HubOptions& options = HubOptions::FromEnvironment());

// The folder that --model names: `model` itself if it is one, else the cache's copy of that hub
// name, which is pulled only if some of `parts` is missing. So a restart needs no network, and
// never changes the weights.
StatusOr<std::filesystem::path> ResolveModel(
    std::string_view model, ModelParts parts, ArchitectureCheck check,
    const HubOptions& options = HubOptions::FromEnvironment());

// The same for a LoRA adapter in PEFT's format.
StatusOr<std::filesystem::path> ResolveAdapter(
    std::string_view adapter, const HubOptions& options = HubOptions::FromEnvironment());

// The same for a drafter. Its one text file is config.json, and its weights are those that
// Safetensors::OpenDrafter reads.
StatusOr<std::filesystem::path> ResolveDrafter(
    std::string_view drafter, ModelParts parts,
    const HubOptions& options = HubOptions::FromEnvironment());

}  // namespace reprise
