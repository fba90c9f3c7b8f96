#include "common/checkpoint/support_check.h"

#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/presence.h"

namespace reprise {
namespace {

// Each tells whether a value asks for nothing.
bool IsEmpty(const Json& value) { return value.is_structured() && value.empty(); }
bool IsZero(const Json& value) { return value == 0 || value == false; }
bool IsOne(const Json& value) { return value == 1; }
bool IsAtMostOne(const Json& value) { return value.is_number() && value <= 1; }
bool IsAtLeastOne(const Json& value) { return value.is_number() && value >= 1; }
bool IsNever(const Json&) { return false; }

struct Setting {
  std::string_view key;
  bool (*asks_for_nothing)(const Json&);
};

// Those of transformers' GenerationConfig, and then those that other servers' requests have. Keys
// that matter only beside one of these, such as length_penalty with beams, need no entry.
constexpr Setting kUnsupportedSettings[] = {{"bad_words_ids", IsEmpty},
                                            {"begin_suppress_tokens", IsEmpty},
                                            {"constraints", IsEmpty},
                                            {"dola_layers", IsNever},
                                            {"encoder_no_repeat_ngram_size", IsZero},
                                            {"encoder_repetition_penalty", IsOne},
                                            {"epsilon_cutoff", IsZero},
                                            {"eta_cutoff", IsZero},
                                            {"exponential_decay_length_penalty", IsNever},
                                            {"force_bos_token_to_be_generated", IsZero},
                                            {"force_words_ids", IsEmpty},
                                            {"forced_bos_token_id", IsNever},
                                            {"forced_eos_token_id", IsNever},
                                            {"guidance_scale", IsOne},
                                            {"max_time", IsNever},
                                            {"min_length", IsAtMostOne},  // It counts the prompt.
                                            {"min_new_tokens", IsZero},
                                            {"no_repeat_ngram_size", IsZero},
                                            {"num_beams", IsAtMostOne},
                                            {"num_return_sequences", IsAtMostOne},
                                            {"penalty_alpha", IsZero},
                                            {"sequence_bias", IsEmpty},
                                            {"stop_strings", IsEmpty},
                                            {"suppress_tokens", IsEmpty},
                                            {"token_healing", IsZero},
                                            {"top_h", IsNever},
                                            {"typical_p", IsAtLeastOne},
                                            {"watermarking_config", IsNever},
                                            {"logit_bias", IsEmpty},
                                            {"min_tokens", IsZero},
                                            {"stop", IsEmpty},
                                            {"stop_token_ids", IsEmpty}};

}  // namespace

Status RefuseAdapter(const std::filesystem::path& folder) {
  for (const std::string_view name :
       {kAdapterConfigFile, std::string_view("adapter_model.safetensors"),
        std::string_view("adapter_model.bin")}) {
    ASSIGN_OR_RETURN(const bool present, IsPresent(folder / name));
    if (!present) continue;
    return Unimplemented(
        "{} belongs to an adapter, which cannot lie in a model's folder: give it a folder of its "
        "own, and name that in --adapters",
        (folder / name).string());
  }
  return OkStatus();
}

Status RefuseOtherGenerationSettings(const ModelFiles& files) {
  const std::string_view file = FileOfGenerationSettings(files);
  ASSIGN_OR_RETURN(const Json settings, files.ParseObject(file));
  for (const auto& [key, asks_for_nothing] : kUnsupportedSettings) {
    const Json* value = Member(settings, key);
    if (value == nullptr || asks_for_nothing(*value)) continue;
    return Unimplemented("{}: {} is {}, which is not supported; remove it to serve without it",
                         file, key, Excerpt(value));
  }
  return OkStatus();
}

}  // namespace reprise
