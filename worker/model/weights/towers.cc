#include "worker/model/weights/towers.h"

#include <utility>

namespace reprise {
namespace {

// The published spellings, and then the one that transformers 5 has in memory.
constexpr std::pair<std::string_view, std::string_view> kTextPrefixes[] = {
    {"language_model.model.", "model."},
    {"language_model.lm_head.", "lm_head."},
    {"model.language_model.", "model."}};

constexpr std::string_view kTowerPrefixes[] = {"vision_tower.", "multi_modal_projector.",
                                               "model.vision_tower.",
                                               "model.multi_modal_projector."};

}  // namespace

void KeepTextModel(Safetensors& files) {
  const Safetensors::Tensors stored = files.tensors();
  for (const auto& [name, tensor] : stored) {
    for (const std::string_view prefix : kTowerPrefixes) {
      if (name.starts_with(prefix)) files.Replace(name, {});
    }
    for (const auto& [prefix, own] : kTextPrefixes) {
      if (!name.starts_with(prefix)) continue;
      files.Replace(name, {{std::string(own) + name.substr(prefix.size()), tensor}});
    }
  }
}

}  // namespace reprise
