#include "scheduler/api/shared/request.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/base/fault.h"
#include "common/base/json_fields.h"
#include "common/chat/openai_prompt.h"
#include "scheduler/request/prompt_maker.h"

namespace reprise::api {
namespace {

// Room for a prompt of twice the longest context, given as ids.
constexpr size_t kMaxBodyValues = size_t{1} << 21;
// A number takes 16 bytes once it is parsed, and a member of an object several hundred.
constexpr size_t kMaxBodyMembers = size_t{1} << 19;

// Of all the objects in `json`, if it is valid.
size_t CountMembers(std::string_view json) {
  size_t members = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '\\') {
      ++at;
    } else if (json[at] == '"') {
      in_string = !in_string;
    } else if (json[at] == ':' && !in_string) {
      ++members;
    }
  }
  return members;
}

bool IsFloat(const Json& value) {
  return value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max();
}

Status ReadLogitBias(const Json* biases, v1::Sampling& sampling) {
  if (biases == nullptr) return OkStatus();
  if (!biases->is_object()) return BadMember("logit_bias", biases, "an object");
  for (const auto& [name, bias] : biases->get_ref<const Json::object_t&>()) {
    int32_t id = 0;
    if (!absl::SimpleAtoi(name, &id)) {
      const Json key = name;
      return BadField("logit_bias", "has the key {}, which is no token id", Excerpt(&key));
    }
    if (bias.is_null()) continue;
    if (!IsFloat(bias)) return BadMember(fmt::format("logit_bias[{}]", id), &bias, "a number");
    (*sampling.mutable_logit_bias())[id] = bias.get<float>();
  }
  return OkStatus();
}

void ReadSampling(Members& body, v1::Sampling& sampling) {
  constexpr std::pair<std::string_view, void (v1::Sampling::*)(float)> kFloats[] = {
      {"temperature", &v1::Sampling::set_temperature},
      {"top_p", &v1::Sampling::set_top_p},
      {"min_p", &v1::Sampling::set_min_p},
      {"repetition_penalty", &v1::Sampling::set_repetition_penalty},
      {"presence_penalty", &v1::Sampling::set_presence_penalty},
      {"frequency_penalty", &v1::Sampling::set_frequency_penalty}};
  for (const auto& [name, set] : kFloats) {
    const Json* value = body.Take(name);
    if (value == nullptr) continue;
    IsFloat(*value) ? (sampling.*set)(value->get<float>()) : body.Reject(name, "a number");
  }
  if (const auto top_k = body.Integer("top_k", -1, kMostInt)) sampling.set_top_k(*top_k);
  if (const Json* seed = body.Take("seed")) {
    // A negative one wraps around.
    seed->is_number_integer() ? sampling.set_seed(seed->get<uint64_t>())
                              : body.Reject("seed", "a 64-bit integer");
  }
  body.Fail(ReadLogitBias(body.Take("logit_bias"), sampling));
}

void ReadLengths(Members& body, v1::GenerateRequest& request) {
  const std::vector<int32_t> stop_ids = ReadTokenIds(body, "stop_token_ids");
  request.mutable_stop_token_ids()->Assign(stop_ids.begin(), stop_ids.end());
  request.set_ignore_eos(body.Boolean("ignore_eos").value_or(false));
  request.set_min_tokens(body.Integer("min_tokens", 0, kMostInt).value_or(0));
  const std::optional<int> kept = body.Integer("truncate_prompt_tokens", -1, kMostInt);
  if (kept == 0) body.Reject("truncate_prompt_tokens", "-1 or at least 1");
  request.set_truncate_prompt_tokens(kept.value_or(0));
  const int budget = body.Integer("thinking_token_budget", -1, kMostInt).value_or(-1);
  if (budget >= 0) request.set_thinking_token_budget(budget);
}

void ReadStructuredOutputs(Members& options, Request& request) {
  v1::Constraint& constraint = *request.generate.mutable_constraint();
  int kinds = 0;
  const auto is_kind = [&](std::string_view name, std::string_view ours) {
    const Json* value = options.Take(name);
    if (value == nullptr || *value == false) return false;
    ++kinds;
    request.spellings.emplace_back(fmt::format("constraint.{}", ours), options.PathOf(name));
    return true;
  };
  if (is_kind("json", "json_schema")) {
    const Json& schema = *options.Take("json");
    constraint.set_json_schema(schema.is_string() ? schema.get<std::string>()
                                                  : options.ObjectText("json").value_or(""));
  }
  if (is_kind("json_object", "json_schema") && options.Boolean("json_object").has_value()) {
    constraint.set_json_schema(kAnyObject);
  }
  if (is_kind("regex", "regex")) constraint.set_regex(options.String("regex").value_or(""));
  if (is_kind("grammar", "grammar")) constraint.set_grammar(options.String("grammar").value_or(""));
  if (is_kind("choice", "choices")) {
    for (std::string& one : options.Strings("choice")) constraint.add_choices(std::move(one));
    if (constraint.choices().empty()) options.Reject("choice", "a list of at least one string");
  }
  request.spellings.emplace_back("constraint", options.path());
  if (kinds == 1) return;
  options.Fail(BadField(options.path(),
                        "must have exactly one of json, json_object, regex, choice and grammar"));
}

}  // namespace

size_t BytesOf(const Spellings& spellings) {
  size_t bytes = spellings.capacity() * sizeof(Spellings::value_type);
  for (const auto& [ours, theirs] : spellings) bytes += ours.size() + theirs.size();
  return bytes;
}

Status Reword(const Status& error, const Spellings& spellings) {
  if (ReasonOf(error) == Reason::kContextFull) {
    // Clients shorten a conversation when they find one of these two phrases.
    return WithReason(
        WithContext(error, "prompt is too long: this model's maximum context length is exceeded"),
        Reason::kContextFull);
  }
  const std::optional<std::string> field = FieldOf(error);
  if (!field || !absl::IsInvalidArgument(error)) return error;
  const std::string spelt = absl::StrReplaceAll(*field, spellings);
  std::string message(MessageOf(error));
  if (message.starts_with(*field)) message.replace(0, field->size(), spelt);
  return WithField(InvalidArgument("{}", message), spelt);
}

Status ReadRequestBody(std::string_view text, const RequestLimits& limits, Members::Reader read) {
  if (text.size() > kMaxBodyMembers && CountMembers(text) > kMaxBodyMembers) {
    return InvalidArgument("JSON has more than {} members of objects", kMaxBodyMembers);
  }
  ASSIGN_OR_RETURN(const Json body, ParseOpenAiBody(text, limits.max_json_depth, kMaxBodyValues));
  if (const Json* messages = Member(body, "messages")) {
    RETURN_IF_ERROR(CheckMessageCount(messages->size(), limits.max_messages));
  }
  return Members::ReadBody(body, read);
}

void ReadModel(Members& body, Request& request) {
  request.generate.set_model(body.String("model").value_or(""));
  request.generate.set_fingerprint(body.String("fingerprint").value_or(""));
  request.generate.set_template_date(body.String("template_date").value_or(""));
  request.spellings.emplace_back("template_arguments", "chat_template_kwargs");
}

void ReadSharedOptions(Members& body, Request& request) {
  v1::GenerateRequest& generate = request.generate;
  request.stream = body.Boolean("stream").value_or(false);
  ReadModel(body, request);
  generate.set_conversation_id(body.String("conversation_id").value_or(""));
  generate.set_priority(body.Integer("priority", -kMostInt - 1, kMostInt).value_or(0));
  generate.set_cache_salt(body.String("cache_salt").value_or(""));
  generate.set_bypass_cache(body.Boolean("bypass_cache").value_or(false));
  generate.set_receipt(body.Boolean("receipt").value_or(false));
  if (body.Boolean("skip_special_tokens") == false) generate.set_skip_special_tokens(false);
  ReadSampling(body, *generate.mutable_sampling());
  ReadLengths(body, generate);
  body.Object("structured_outputs",
              [&](Members& options) { ReadStructuredOutputs(options, request); });
}

std::vector<int32_t> ReadTokenIds(Members& object, std::string_view name) {
  const Json* ids = object.Take(name);
  if (ids == nullptr) return {};
  const auto is_id = [](const Json& id) {
    return id.is_number_unsigned() && id.get<uint64_t>() <= kMostInt;
  };
  if (ids->is_array() && std::all_of(ids->begin(), ids->end(), is_id)) {
    return ids->get<std::vector<int32_t>>();
  }
  object.Reject(name, "a list of token ids");
  return {};
}

void ConstrainToSchema(Members& body, const std::string& field, std::string schema,
                       Request& request) {
  if (request.generate.has_constraint()) {
    body.Fail(BadField(field, "is set, but another option says what form the reply must have"));
  }
  request.generate.mutable_constraint()->set_json_schema(std::move(schema));
  request.spellings.emplace_back("constraint.json_schema", field);
  request.spellings.emplace_back("constraint", field);
}

}  // namespace reprise::api
