// Checkpoints that hold a text model beside a tower for images.
#pragma once

#include <string>
#include <string_view>

#include "common/checkpoint/safetensors.h"

namespace reprise {

// What a tensor or a module is called in a checkpoint of text alone.
std::string NameInTextModel(std::string_view name);
// Whether a tensor or a module belongs to a tower.
bool IsInTower(std::string_view name);

// Makes `files` list the text model's tensors under the names that they have in a checkpoint of
// text alone, and none of the tower's. Nothing is read.
void KeepTextModel(Safetensors& files);

}  // namespace reprise
