#include "worker/model/weights/towers.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

// The published spellings, and then the one that transformers 5 has in memory.
constexpr std::pair<std::string_view, std::string_view> kTextPrefixes[] = {
    {"language_model.model.", "model."},
    {"language_model.lm_head.", "lm_head."},
    {"model.language_model.", "model."}};

constexpr std::string_view kTowerPrefixes[] = {"vision_tower.",
                                               "multi_modal_projector.",
                                               "model.vision_tower.",
                                               "model.visual.",
                                               "model.multi_modal_projector.",
                                               "model.embed_vision.",
                                               "model.audio_tower.",
                                               "model.embed_audio."};

}  // namespace

std::string NameInTextModel(std::string_view name) {
  for (const auto& [prefix, own] : kTextPrefixes) {
    if (name.starts_with(prefix)) return std::string(own).append(name.substr(prefix.size()));
  }
  return std::string(name);
}

bool IsInTower(std::string_view name) {
  return std::ranges::any_of(kTowerPrefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

void KeepTextModel(Safetensors& files) {
  const Safetensors::Tensors stored = files.tensors();
  for (const auto& [name, tensor] : stored) {
    files.Replace(name, {{NameInTextModel(name), tensor}});
    if (IsInTower(name)) files.Replace(name, {});
  }
}

}  // namespace reprise
