#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/checkpoint/model_files.h"

namespace reprise {

// What a model's files say about sampling and stopping. A value that is set is within the range
// that SamplingParams allows.
struct GenerationDefaults {
  std::optional<float> temperature;  // 0 where the file says "do_sample": false.
  std::optional<int32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  // At most one is set, and only if it is less than the model's context.
  std::optional<int> max_new_tokens;
  std::optional<int> max_length;  // Counts the prompt too.

  // A reply ends at any of these. Each list is sorted and has no repeats.
  std::vector<TokenId> eos_ids;         // From config.json and generation_config.json.
  std::vector<std::string> eos_tokens;  // From the tokenizer's settings; it knows their ids.

  // The most tokens of a reply whose request sets no limit, if the files set one. A prompt that has
  // already reached `max_length` is not held to it.
  std::optional<int> ReplyLimit(int prompt_tokens) const;
};

// generation_config.json, or as in transformers config.json for a model that lacks it.
std::string_view FileOfGenerationSettings(const ModelFiles& files);

// INVALID_ARGUMENT names the file and the field.
StatusOr<GenerationDefaults> ParseGenerationDefaults(const ModelFiles& files);

// The defaults that enter the fingerprint by their values, as text; empty for most models. The hash
// of the files cannot vouch for these, since a release that passed over them has the same hash.
StatusOr<std::string> DescribeDefaultsForFingerprint(const ModelFiles& files);

}  // namespace reprise
