#include "common/checkpoint/generation_defaults.h"

#include <bit>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "common/base/json_fields.h"

namespace reprise {
namespace {

// What older versions of transformers wrote into every file, whether or not it was asked for.
constexpr int kStockMaxLength = 20;

void ReadLimits(JsonFields& fields, GenerationDefaults& defaults) {
  const auto if_reachable = [](std::optional<double> limit) -> std::optional<int> {
    if (!limit || *limit >= std::numeric_limits<int>::max()) return std::nullopt;
    return static_cast<int>(*limit);
  };
  constexpr double kAny = std::numeric_limits<double>::max();
  if (const std::optional<double> limit = fields.Number("max_new_tokens", 1, kAny)) {
    defaults.max_new_tokens = if_reachable(limit);
  } else if (const auto total = fields.Number("max_length", 1, kAny); total != kStockMaxLength) {
    defaults.max_length = if_reachable(total);
  }
}

Status ReadSampling(const ModelFiles& files, GenerationDefaults& defaults) {
  const std::string_view file = FileOfGenerationSettings(files);
  ASSIGN_OR_RETURN(const Json object, files.ParseObject(file));
  JsonFields fields(object);
  ReadLimits(fields, defaults);
  defaults.presence_penalty = fields.Number("presence_penalty", -2, 2).value_or(0);
  defaults.frequency_penalty = fields.Number("frequency_penalty", -2, 2).value_or(0);
  defaults.temperature = fields.Number("temperature", 0, 100);
  defaults.top_k = fields.Integer("top_k", -1, std::numeric_limits<int32_t>::max());
  defaults.top_p = fields.Number("top_p", 0, 1);
  defaults.min_p = fields.Number("min_p", 0, 1);
  defaults.repetition_penalty = fields.Number("repetition_penalty", 0.01, 100);
  if (defaults.top_k == -1) defaults.top_k = 0;  // Both mean "keep all".
  const bool samples = fields.Boolean("do_sample").value_or(true);
  if (!samples || defaults.temperature.value_or(1) < 1e-6F) defaults.temperature = 0;
  return WithContext(fields.status(), file);
}

// "eos_token_id" is one id or a list of them.
Status AddEosIds(const ModelFiles& files, std::string_view file, std::set<TokenId>& ids) {
  ASSIGN_OR_RETURN(const Json object, files.ParseObject(file));
  const Json* named = Member(object, "eos_token_id");
  if (named == nullptr) return OkStatus();
  for (const Json& id : *named) {  // A number iterates as itself.
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMaxVocabulary) {
      return InvalidArgument("{}: eos_token_id is {}, and must be a token id or a list of them",
                             file, Excerpt(named));
    }
    ids.insert(id.get<TokenId>());
  }
  return OkStatus();
}

// "eos_token" is the token's text, or an object with that text as its "content".
Status AddEosToken(const ModelFiles& files, std::string_view file, std::set<std::string>& tokens) {
  ASSIGN_OR_RETURN(const Json object, files.ParseObject(file));
  const Json* named = Member(object, "eos_token");
  if (named == nullptr) return OkStatus();
  const Json* text = named->is_object() ? Member(*named, "content") : named;
  if (text == nullptr || !text->is_string()) {
    return InvalidArgument("{}: eos_token is {}, and must be a token's text", file, Excerpt(named));
  }
  if (const auto& token = text->get_ref<const std::string&>(); !token.empty()) tokens.insert(token);
  return OkStatus();
}

}  // namespace

std::optional<int> GenerationDefaults::ReplyLimit(int prompt_tokens) const {
  if (max_length && prompt_tokens < *max_length) return *max_length - prompt_tokens;
  return max_new_tokens;
}

std::string_view FileOfGenerationSettings(const ModelFiles& files) {
  return files.Find(kGenerationConfigFile) != nullptr ? kGenerationConfigFile : kConfigFile;
}

StatusOr<GenerationDefaults> ParseGenerationDefaults(const ModelFiles& files) {
  GenerationDefaults defaults;
  RETURN_IF_ERROR(ReadSampling(files, defaults));

  std::set<TokenId> ids;
  RETURN_IF_ERROR(AddEosIds(files, kConfigFile, ids));
  RETURN_IF_ERROR(AddEosIds(files, kGenerationConfigFile, ids));
  defaults.eos_ids.assign(ids.begin(), ids.end());

  std::set<std::string> tokens;
  RETURN_IF_ERROR(AddEosToken(files, kTokenizerConfigFile, tokens));
  RETURN_IF_ERROR(AddEosToken(files, kSpecialTokensFile, tokens));
  defaults.eos_tokens.assign(tokens.begin(), tokens.end());
  return defaults;
}

StatusOr<std::string> DescribeDefaultsForFingerprint(const ModelFiles& files) {
  GenerationDefaults defaults;
  RETURN_IF_ERROR(ReadSampling(files, defaults));
  std::string text;
  const auto add = [&text](std::string_view key, double value, double neutral) {
    if (value != neutral) text += fmt::format("{}={};", key, std::bit_cast<uint64_t>(value));
  };
  add("presence_penalty", defaults.presence_penalty, 0);
  add("frequency_penalty", defaults.frequency_penalty, 0);
  if (FileOfGenerationSettings(files) == kConfigFile) {
    add("temperature", defaults.temperature.value_or(1), 1);
    add("top_k", defaults.top_k.value_or(0), 0);
    add("top_p", defaults.top_p.value_or(1), 1);
    add("min_p", defaults.min_p.value_or(0), 0);
    add("repetition_penalty", defaults.repetition_penalty.value_or(1), 1);
  }
  return text;
}

}  // namespace reprise
