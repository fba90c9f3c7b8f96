#include "common/model/generation_defaults.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "common/model/json_fields.h"

namespace reprise {
namespace {

Status ReadSampling(const ModelFiles& files, GenerationDefaults& defaults) {
  ASSIGN_OR_RETURN(const Json object, files.ParseObject(kGenerationConfigFile));
  JsonFields fields(object);
  defaults.temperature = fields.Number("temperature", 0, 100);
  defaults.top_k = fields.Integer("top_k", -1, std::numeric_limits<int32_t>::max());
  defaults.top_p = fields.Number("top_p", 0, 1);
  defaults.min_p = fields.Number("min_p", 0, 1);
  defaults.repetition_penalty = fields.Number("repetition_penalty", 0.01, 100);
  if (defaults.top_k == -1) defaults.top_k = 0;  // Both mean "keep all".
  const bool samples = fields.Boolean("do_sample").value_or(true);
  if (!samples || defaults.temperature.value_or(1) < 1e-6F) defaults.temperature = 0;
  return WithContext(fields.status(), kGenerationConfigFile);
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

}  // namespace reprise
