// What each family's file provides. families.cc lists them by `model_type`.
#pragma once

#include "common/base/json.h"
#include "worker/model/layers/model_spec.h"

namespace reprise {

// `config` is the object in config.json. `format` is that of its quantised matrices, if it has any.
// A key that would change the model's results is honoured or refused by name.
using FamilyReader = StatusOr<ModelSpec>(const Json& config, WeightFormat format);

FamilyReader ReadLlama;
FamilyReader ReadQwen2;
FamilyReader ReadQwen3;
FamilyReader ReadQwen3Moe;
FamilyReader ReadQwen3Next;
FamilyReader ReadQwen35Text;
FamilyReader ReadQwen35MoeText;
FamilyReader ReadGlmMoeDsa;
FamilyReader ReadGemma3Text;
FamilyReader ReadGemma4Text;
FamilyReader ReadGptOss;
FamilyReader ReadGranite;
FamilyReader ReadGraniteMoeHybrid;
FamilyReader ReadMistral;
FamilyReader ReadPhi3;
FamilyReader ReadSmolLm3;
FamilyReader ReadOlmo2;
FamilyReader ReadDeepSeekV3;
FamilyReader ReadDeepSeekV32;

}  // namespace reprise
