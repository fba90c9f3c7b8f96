#include "scheduler/api/openai/supported_options.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "common/base/fault.h"
#include "common/base/json_fields.h"
#include "common/chat/openai_prompt.h"

namespace reprise::openai {
namespace {

constexpr std::string_view kCommonOptions[] = {"bypass_cache",
                                               "cache_salt",
                                               "conversation_id",
                                               "fingerprint",
                                               "frequency_penalty",
                                               "ignore_eos",
                                               "logit_bias",
                                               "logprobs",
                                               "max_completion_tokens",
                                               "max_tokens",
                                               "min_p",
                                               "model",
                                               "n",
                                               "presence_penalty",
                                               "priority",
                                               "prompt_cache_key",
                                               "prompt_cache_options",
                                               "prompt_cache_retention",
                                               "repetition_penalty",
                                               "seed",
                                               "stop",
                                               "stop_token_ids",
                                               "stream",
                                               "stream_options",
                                               "temperature",
                                               "template_date",
                                               "top_k",
                                               "top_p"};

constexpr std::string_view kChatOptions[] = {
    "add_generation_prompt", "chat_template_kwargs", "messages", "parallel_tool_calls",
    "reasoning_effort",      "tool_choice",          "tools",    "top_logprobs"};

// These concern billing, storage or speed, or ask for what every reply has.
constexpr std::string_view kHarmlessOptions[] = {
    "metadata", "prediction", "return_token_ids", "safety_identifier", "service_tier",
    "store",    "user"};

// Options that are not implemented, each with the one value that asks for nothing.
struct NeutralValue {
  std::string_view name;
  std::string_view json;
};
constexpr NeutralValue kNeutralValues[] = {
    {"best_of", "1"},
    {"continue_final_message", "false"},
    {"echo", "false"},
    {"functions", "[]"},
    {"include_stop_str_in_output", "false"},
    {"length_penalty", "1"},
    {"min_tokens", "0"},
    {"modalities", R"(["text"])"},
    {"response_format", R"({"type": "text"})"},
    {"skip_special_tokens", "true"},
    {"suffix", R"("")"},
    {"use_beam_search", "false"},
    {"verbosity", R"("medium")"},
};

bool IsAmong(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

Status CheckOption(Endpoint endpoint, const std::string& name, const Json& value) {
  if (value.is_null() || IsAmong(kCommonOptions, name) || IsAmong(kHarmlessOptions, name) ||
      (endpoint == Endpoint::kChat ? IsAmong(kChatOptions, name) : name == "prompt")) {
    return OkStatus();
  }
  const auto* neutral = std::ranges::find(kNeutralValues, name, &NeutralValue::name);
  if (neutral == std::end(kNeutralValues)) return UnsupportedMember("", name);
  if (value == *ParseJson(neutral->json)) return OkStatus();
  return BadField(name, "is {}, and only {} is supported", Excerpt(&value), neutral->json);
}

// Only constrained decoding could hold a reply to one call.
Status CheckToolOptions(const Json& body) {
  const Json* tools = Member(body, "tools");
  if (tools == nullptr || !tools->is_array() || tools->empty()) return OkStatus();
  if (const Json* parallel = Member(body, "parallel_tool_calls"); parallel && *parallel != true) {
    return BadField("parallel_tool_calls", "is {}, and only true is supported", Excerpt(parallel));
  }
  return OkStatus();
}

// In these groups of options, false asks for nothing.
Status CheckGroup(const Json& body, const std::string& group,
                  std::initializer_list<std::string_view> known) {
  const Json* options = Member(body, group);
  if (options == nullptr) return OkStatus();
  if (!options->is_object()) return BadMember(group, options, "an object");
  for (const auto& [name, value] : options->get_ref<const Json::object_t&>()) {
    if (!value.is_null() && value != false && !IsAmong(known, name)) {
      return UnsupportedMember(group + ".", name);
    }
  }
  return OkStatus();
}

}  // namespace

Status CheckOptionsAreSupported(Endpoint endpoint, const Json& body) {
  for (const auto& member : body.items()) {
    RETURN_IF_ERROR(CheckOption(endpoint, member.key(), member.value()));
  }
  RETURN_IF_ERROR(CheckGroup(body, "stream_options",
                             {"continuous_usage_stats", "include_obfuscation", "include_usage"}));
  RETURN_IF_ERROR(CheckGroup(body, "prompt_cache_options", {"mode", "ttl"}));
  return CheckToolOptions(body);
}

}  // namespace reprise::openai
