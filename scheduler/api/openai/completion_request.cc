#include "scheduler/api/openai/completion_request.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/fault.h"
#include "common/chat/openai_prompt.h"
#include "scheduler/api/openai/platform_options.h"

namespace reprise::openai {
namespace {

using api::Members;

// OpenAI's own figures.
constexpr int kMaxChoices = 128;
constexpr int kMaxReplies = 2048;  // To a list of prompts.
constexpr int kMaxTopLogprobs = 20;
constexpr int kDefaultCompletionTokens = 16;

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
  out.set_continue_final_message(chat.continue_final_message);
}

void ReadChatLogprobs(Members& body, v1::GenerateRequest& request) {
  request.set_top_logprobs(body.Integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0));
  request.set_logprobs(body.Boolean("logprobs").value_or(request.top_logprobs() > 0));
  if (request.top_logprobs() > 0 && !request.logprobs()) {
    body.Fail(BadField("top_logprobs", "is {}, but logprobs is false", request.top_logprobs()));
  }
}

Status ReadPrompt(const Json& holder, v1::GenerateRequest& out) {
  ASSIGN_OR_RETURN(CompletionPrompt prompt, ReadOpenAiPrompt(holder));
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) {
    out.mutable_tokens()->mutable_ids()->Add(ids->begin(), ids->end());
  } else {
    out.set_text(std::get<std::string>(std::move(prompt)));
  }
  return OkStatus();
}

Status ReadPrompts(Members& body, api::Request& request) {
  const Json* list = body.Take("prompt");
  if (list == nullptr || !list->is_array() || list->size() < 2 ||
      !(list->front().is_string() || list->front().is_array())) {
    return ReadPrompt(body.json(), request.generate);
  }
  if (list->size() > kMaxReplies) {
    return BadField("prompt", "has {} entries; the limit is {}", list->size(), kMaxReplies);
  }
  for (const Json& prompt : *list) {
    const api::Spellings place = {{"prompt", fmt::format("prompt[{}]", request.prompts.size())}};
    Json holder;
    holder["prompt"] = prompt;
    RETURN_IF_ERROR(api::Reword(ReadPrompt(holder, request.prompts.emplace_back()), place));
  }
  return OkStatus();
}

void ReadCompletion(Members& body, CompletionRequest& request) {
  v1::GenerateRequest& generate = request.generate;
  body.Fail(ReadPrompts(body, request));
  request.spellings.emplace_back("tokens.ids", "prompt");
  request.shape.prompts = std::max<int>(request.prompts.size(), 1);
  request.shape.echo = body.Boolean("echo").value_or(false);
  request.shape.logprobs = body.Integer("logprobs", 0, kMaxTopLogprobs);
  generate.set_top_logprobs(request.shape.logprobs.value_or(0));
  generate.set_logprobs(request.shape.logprobs.has_value());
  request.default_max_tokens = kDefaultCompletionTokens;
  body.AllowOnly("continue_final_message", "false");
}

void ReadDelivery(Members& body, CompletionRequest& request) {
  request.choices = body.Integer("n", 1, kMaxChoices).value_or(1);
  request.shape.choices = request.choices;
  request.shape.stream = request.stream;
  body.Object("stream_options", [&](Members& options) {
    request.shape.include_usage = options.Boolean("include_usage").value_or(false);
    request.shape.continuous_usage = options.Boolean("continuous_usage_stats").value_or(false);
    options.Boolean("include_obfuscation");  // Padding would change nothing that is read.
  });
}

// What is to be said of the prompt itself.
void ReadScoring(Members& body, CompletionRequest& request) {
  ReplyShape& shape = request.shape;
  v1::GenerateRequest& generate = request.generate;
  shape.token_ids = body.Boolean("return_token_ids").value_or(false);
  generate.set_return_token_ids(shape.token_ids);
  shape.prompt_logprobs = body.Integer("prompt_logprobs", 0, kMaxTopLogprobs);
  if (shape.prompt_logprobs && shape.stream) {
    body.Fail(BadField("prompt_logprobs", "is set, but a stream has no place for them"));
  }
  const std::optional<int> top =
      std::max(shape.prompt_logprobs, shape.echo ? shape.logprobs : std::nullopt);
  if (top) generate.set_prompt_logprobs(*top);
  // Of HTTP's routes, this one takes a max_tokens of 0 by itself. With `echo`, so does Generate.
  const bool has_no_reply = generate.has_max_tokens() && generate.max_tokens() == 0;
  generate.set_echo(shape.echo || has_no_reply);
}

void AllowWhatChangesNothing(Members& body) {
  body.Allow({"prediction"});  // It concerns speed.
  body.AllowOnly("best_of", "1");
  body.AllowOnly("functions", "[]");
  body.AllowOnly("include_stop_str_in_output", "false");
  body.AllowOnly("length_penalty", "1");
  body.AllowOnly("modalities", R"(["text"])");
  body.AllowOnly("suffix", R"("")");
  body.AllowOnly("use_beam_search", "false");
  body.AllowOnly("verbosity", R"("medium")");
}

void ReadCompletionBody(Members& body, CompletionRequest& request) {
  const bool is_chat = request.shape.endpoint == Endpoint::kChat;
  if (is_chat) {
    body.AllowOnly("echo", "false");
    ReadChat(body, request);
    ReadChatLogprobs(body, request.generate);
  } else {
    ReadCompletion(body, request);
  }
  ReadPlatformOptions(body, "messages", request);
  for (const std::string_view name : {"max_tokens", "max_completion_tokens"}) {
    const std::optional<int> tokens = body.Integer(name, is_chat ? 1 : 0, api::kMostInt);
    if (tokens) request.generate.set_max_tokens(*tokens);
    if (tokens && name != "max_tokens") request.spellings.emplace_back("max_tokens", name);
  }
  body.Object("response_format",
              [&](Members& format) { ReadFormat(format, /*is_nested=*/true, request); });
  ReadDelivery(body, request);
  ReadScoring(body, request);
  AllowWhatChangesNothing(body);
}

}  // namespace

void ReadChat(Members& body, api::Request& request) {
  body.Allow({"add_generation_prompt", "chat_template_kwargs", "continue_final_message", "messages",
              "reasoning_effort", "tools"});
  StatusOr<ChatRequest> chat = ReadOpenAiChat(body.json());
  if (!chat.ok()) return body.Fail(chat.status());
  WriteChat(*std::move(chat), *request.generate.mutable_chat());
  ReadToolChoice(body, /*is_nested=*/true, *request.generate.mutable_chat());
  request.spellings.emplace_back("].arguments", "].function.arguments");
  request.spellings.emplace_back("allowed_tools", "tool_choice");
}

StatusOr<CompletionRequest> ReadCompletionRequest(Endpoint endpoint, std::string_view body,
                                                  const RequestLimits& limits) {
  CompletionRequest request;
  request.shape.endpoint = endpoint;
  RETURN_IF_ERROR(api::ReadRequestBody(
      body, limits, [&](Members& members) { ReadCompletionBody(members, request); }));
  const int prompts = request.shape.prompts;
  if (prompts * request.choices > kMaxReplies) {
    return BadField("n", "is {} for each of {} prompts; the limit is {} replies", request.choices,
                    prompts, kMaxReplies);
  }
  // Each choice is a request with its own copy of its prompt and of the options.
  const size_t option_bytes = prompts > 1 ? request.generate.ByteSizeLong() : 0;
  if (std::cmp_greater(option_bytes * prompts * request.choices, limits.max_request_bytes)) {
    return ResourceExhausted(
        "{} prompts each take a copy of {} bytes of options, which is over the limit of {}",
        prompts, option_bytes, limits.max_request_bytes);
  }
  if (request.choices * std::ssize(body) > limits.max_request_bytes) {
    return ResourceExhausted("n is {}, and so many copies of {} bytes are over the limit of {}",
                             request.choices, body.size(), limits.max_request_bytes);
  }
  return request;
}

}  // namespace reprise::openai
