#include "scheduler/api/openai/completion_request.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/base/fault.h"
#include "common/base/json_fields.h"
#include "common/chat/openai_prompt.h"
#include "scheduler/api/openai/supported_options.h"
#include "scheduler/request/prompt_maker.h"

namespace reprise::openai {
namespace {

constexpr int kLeastInt = std::numeric_limits<int32_t>::min();
constexpr int kMostInt = std::numeric_limits<int32_t>::max();

// Room for a prompt of twice the longest context, given as ids.
constexpr size_t kMaxBodyValues = size_t{1} << 21;
// A number takes 16 bytes once it is parsed, and a member of an object several hundred.
constexpr size_t kMaxBodyMembers = size_t{1} << 19;

// OpenAI's own figures.
constexpr int kMaxChoices = 128;
constexpr int kMaxTopLogprobs = 20;
constexpr int kDefaultCompletionTokens = 16;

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

void WriteChat(ChatRequest chat, v1::Chat& out) {
  for (ChatMessage& message : chat.messages) {
    v1::Message& written = *out.add_messages();
    written.set_role(std::move(message.role));
    if (message.content) written.set_content(*std::move(message.content));
    written.set_name(std::move(message.name));
    written.set_reasoning(std::move(message.reasoning));
    written.set_tool_call_id(std::move(message.tool_call_id));
    for (ToolCall& call : message.tool_calls) {
      v1::ToolCall& written_call = *written.add_tool_calls();
      written_call.set_id(std::move(call.id));
      written_call.set_name(std::move(call.name));
      written_call.set_arguments(std::move(call.arguments));
    }
  }
  for (std::string& tool : chat.tools) out.add_tools(std::move(tool));
  out.set_template_arguments(std::move(chat.template_arguments));
  out.set_add_generation_prompt(chat.add_generation_prompt);
}

Status ReadPrompt(Endpoint endpoint, const Json& body, v1::GenerateRequest& request) {
  if (endpoint == Endpoint::kChat) {
    ASSIGN_OR_RETURN(ChatRequest chat, ReadOpenAiChat(body));
    WriteChat(std::move(chat), *request.mutable_chat());
    return OkStatus();
  }
  ASSIGN_OR_RETURN(CompletionPrompt prompt, ReadOpenAiPrompt(body));
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) {
    request.mutable_tokens()->mutable_ids()->Add(ids->begin(), ids->end());
  } else {
    request.set_text(std::get<std::string>(std::move(prompt)));
  }
  return OkStatus();
}

StatusOr<float> ReadFloat(std::string_view path, const Json& value) {
  if (value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max()) {
    return value.get<float>();
  }
  return BadMember(path, &value, "a number");
}

Status ReadLogitBias(const Json* biases, v1::Sampling& sampling) {
  if (biases == nullptr) return OkStatus();
  if (!biases->is_object()) return BadMember("logit_bias", biases, "an object");
  for (const auto& entry : biases->items()) {
    const Json& bias = entry.value();
    TokenId id = 0;
    if (!absl::SimpleAtoi(entry.key(), &id)) {
      const Json key = entry.key();
      return BadField("logit_bias", "has the key {}, which is no token id", Excerpt(&key));
    }
    if (bias.is_null()) continue;
    ASSIGN_OR_RETURN((*sampling.mutable_logit_bias())[id],
                     ReadFloat(fmt::format("logit_bias[{}]", id), bias));
  }
  return OkStatus();
}

Status ReadSampling(const Json& body, v1::Sampling& sampling) {
  constexpr std::pair<std::string_view, void (v1::Sampling::*)(float)> kFloats[] = {
      {"temperature", &v1::Sampling::set_temperature},
      {"top_p", &v1::Sampling::set_top_p},
      {"min_p", &v1::Sampling::set_min_p},
      {"repetition_penalty", &v1::Sampling::set_repetition_penalty},
      {"presence_penalty", &v1::Sampling::set_presence_penalty},
      {"frequency_penalty", &v1::Sampling::set_frequency_penalty}};
  for (const auto& [name, set] : kFloats) {
    const Json* value = Member(body, name);
    if (value == nullptr) continue;
    ASSIGN_OR_RETURN(const float number, ReadFloat(name, *value));
    (sampling.*set)(number);
  }
  JsonFields fields(body);
  if (const auto top_k = fields.Integer("top_k", -1, kMostInt)) sampling.set_top_k(*top_k);
  if (const Json* seed = Member(body, "seed")) {
    if (!seed->is_number_integer()) return BadMember("seed", seed, "a 64-bit integer");
    sampling.set_seed(seed->get<uint64_t>());  // A negative one wraps around.
  }
  RETURN_IF_ERROR(fields.status());
  return ReadLogitBias(Member(body, "logit_bias"), sampling);
}

Status ReadStops(const Json& body, v1::GenerateRequest& request) {
  if (const Json* stops = Member(body, "stop")) {
    for (const Json& stop : *stops) {  // A string iterates as itself.
      if (!stop.is_string() || stops->is_object()) {
        return BadMember("stop", stops, "a string or a list of strings");
      }
      request.add_stop(stop.get<std::string>());
    }
  }
  if (const Json* ids = Member(body, "stop_token_ids")) {
    for (const Json& id : *ids) {
      if (!ids->is_array() || !id.is_number_unsigned() || id.get<uint64_t>() > kMostInt) {
        return BadMember("stop_token_ids", ids, "a list of token ids");
      }
      request.add_stop_token_ids(id.get<TokenId>());
    }
  }
  return OkStatus();
}

Status ReadSettings(Endpoint endpoint, const Json& body, v1::GenerateRequest& request) {
  JsonFields fields(body);
  request.set_model(fields.String("model").value_or(""));
  request.set_conversation_id(fields.String("conversation_id").value_or(""));
  request.set_fingerprint(fields.String("fingerprint").value_or(""));
  request.set_template_date(fields.String("template_date").value_or(""));
  request.set_ignore_eos(fields.Boolean("ignore_eos").value_or(false));
  request.set_priority(fields.Integer("priority", kLeastInt, kMostInt).value_or(0));
  if (endpoint == Endpoint::kChat) {
    request.set_top_logprobs(fields.Integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0));
    request.set_logprobs(fields.Boolean("logprobs").value_or(request.top_logprobs() > 0));
    if (request.top_logprobs() > 0 && !request.logprobs()) {
      return BadField("top_logprobs", "is {}, but logprobs is false", request.top_logprobs());
    }
  } else {
    const std::optional<int> alternatives = fields.Integer("logprobs", 0, kMaxTopLogprobs);
    request.set_top_logprobs(alternatives.value_or(0));
    request.set_logprobs(alternatives.has_value());
    request.set_max_tokens(kDefaultCompletionTokens);
  }
  for (const std::string_view name : {"max_tokens", "max_completion_tokens"}) {
    if (const auto tokens = fields.Integer(name, 1, kMostInt)) request.set_max_tokens(*tokens);
  }
  return fields.status();
}

bool HasCacheBreakpoint(const Json& message) {
  const Json* content = Member(message, "content");
  return content != nullptr && std::any_of(content->begin(), content->end(), [](const Json& part) {
           return Member(part, "prompt_cache_breakpoint") != nullptr;
         });
}

// It is a hint, since the cache keeps a prompt for as long as there is room.
Status CheckLifetime(const Json* ttl) {
  absl::Duration lifetime;
  if (ttl == nullptr ||
      (ttl->is_string() && absl::ParseDuration(ttl->get<std::string>(), &lifetime) &&
       lifetime > absl::ZeroDuration())) {
    return OkStatus();
  }
  return BadMember("prompt_cache_options.ttl", ttl, R"(a length of time, such as "30m")");
}

Status ReadCaching(const Json& body, v1::GenerateRequest& request) {
  JsonFields fields(body);
  request.set_cache_salt(fields.String("cache_salt").value_or(""));
  request.set_bypass_cache(fields.Boolean("bypass_cache").value_or(false));
  if (const Json* retention = Member(body, "prompt_cache_retention")) {
    // OpenAI has spelt it both ways.
    const bool is_in_memory = *retention == "in_memory" || *retention == "in-memory";
    if (!is_in_memory && *retention != "24h") {
      return BadMember("prompt_cache_retention", retention, R"("in_memory" or "24h")");
    }
    request.set_prompt_cache_retention(is_in_memory ? "in_memory" : "24h");
  }
  const Json* options = Member(body, "prompt_cache_options");
  if (options == nullptr) return fields.status();
  RETURN_IF_ERROR(CheckLifetime(Member(*options, "ttl")));
  const Json* mode = Member(*options, "mode");
  if (mode == nullptr || *mode == "implicit") return fields.status();
  if (*mode != "explicit") {
    return BadMember("prompt_cache_options.mode", mode, R"("implicit" or "explicit")");
  }
  // With no breakpoint, this is OpenAI's way to keep a request out of the cache.
  const Json* messages = Member(body, "messages");
  if (messages == nullptr || std::none_of(messages->begin(), messages->end(), HasCacheBreakpoint)) {
    request.set_bypass_cache(true);
  }
  return fields.status();
}

Status ReadDelivery(const Json& body, CompletionRequest& request) {
  JsonFields fields(body);
  request.shape.choices = fields.Integer("n", 1, kMaxChoices).value_or(1);
  request.shape.stream = fields.Boolean("stream").value_or(false);
  request.routing_hint = fields.String("prompt_cache_key").value_or("");
  if (const Json* options = Member(body, "stream_options")) {
    JsonFields option_fields(*options, "stream_options.");
    request.shape.include_usage = option_fields.Boolean("include_usage").value_or(false);
    request.shape.continuous_usage =
        option_fields.Boolean("continuous_usage_stats").value_or(false);
    option_fields.Boolean("include_obfuscation");  // Padding would change nothing that is read.
    RETURN_IF_ERROR(option_fields.status());
  }
  return fields.status();
}

}  // namespace

StatusOr<CompletionRequest> ReadCompletionRequest(Endpoint endpoint, std::string_view body,
                                                  const RequestLimits& limits) {
  if (body.size() > kMaxBodyMembers && CountMembers(body) > kMaxBodyMembers) {
    return InvalidArgument("JSON has more than {} members of objects", kMaxBodyMembers);
  }
  ASSIGN_OR_RETURN(const Json json, ParseOpenAiBody(body, limits.max_json_depth, kMaxBodyValues));
  if (const Json* messages = Member(json, "messages")) {
    RETURN_IF_ERROR(CheckMessageCount(messages->size(), limits.max_messages));
  }
  CompletionRequest request;
  RETURN_IF_ERROR(ReadPrompt(endpoint, json, request.generate));
  RETURN_IF_ERROR(CheckOptionsAreSupported(endpoint, json));
  RETURN_IF_ERROR(ReadSampling(json, *request.generate.mutable_sampling()));
  RETURN_IF_ERROR(ReadStops(json, request.generate));
  RETURN_IF_ERROR(ReadSettings(endpoint, json, request.generate));
  RETURN_IF_ERROR(ReadCaching(json, request.generate));
  RETURN_IF_ERROR(ReadDelivery(json, request));
  request.shape.endpoint = endpoint;
  // Each choice is a request with its own copy of the prompt.
  if (request.shape.choices * std::ssize(body) > limits.max_request_bytes) {
    return ResourceExhausted("n is {}, and so many copies of {} bytes are over the limit of {}",
                             request.shape.choices, body.size(), limits.max_request_bytes);
  }
  return request;
}

}  // namespace reprise::openai
