#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/model/model_files.h"

namespace reprise {

// What a model's files say about sampling and stopping. A value that is set is within the range
// that SamplingParams allows.
struct GenerationDefaults {
  std::optional<float> temperature;  // 0 where the file says "do_sample": false.
  std::optional<int32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;

  // A reply ends at any of these. Each list is sorted and has no repeats.
  std::vector<TokenId> eos_ids;         // From config.json and generation_config.json.
  std::vector<std::string> eos_tokens;  // From the tokenizer's settings; it knows their ids.
};

// INVALID_ARGUMENT names the file and the field.
StatusOr<GenerationDefaults> ParseGenerationDefaults(const ModelFiles& files);

}  // namespace reprise
