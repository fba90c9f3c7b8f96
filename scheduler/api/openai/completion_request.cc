#include "scheduler/api/openai/completion_request.h"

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

void ReadCompletion(Members& body, api::Request& request) {
  v1::GenerateRequest& generate = request.generate;
  body.Allow({"prompt"});
  StatusOr<CompletionPrompt> prompt = ReadOpenAiPrompt(body.json());
  if (!prompt.ok()) return body.Fail(prompt.status());
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&*prompt)) {
    generate.mutable_tokens()->mutable_ids()->Add(ids->begin(), ids->end());
    request.spellings.emplace_back("tokens.ids", "prompt");
  } else {
    generate.set_text(std::get<std::string>(*std::move(prompt)));
  }
  const std::optional<int> alternatives = body.Integer("logprobs", 0, kMaxTopLogprobs);
  generate.set_top_logprobs(alternatives.value_or(0));
  generate.set_logprobs(alternatives.has_value());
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

void AllowWhatChangesNothing(Members& body) {
  // One concerns speed, and the other asks for what every reply has.
  body.Allow({"prediction", "return_token_ids"});
  body.AllowOnly("best_of", "1");
  body.AllowOnly("echo", "false");
  body.AllowOnly("functions", "[]");
  body.AllowOnly("include_stop_str_in_output", "false");
  body.AllowOnly("length_penalty", "1");
  body.AllowOnly("modalities", R"(["text"])");
  body.AllowOnly("suffix", R"("")");
  body.AllowOnly("use_beam_search", "false");
  body.AllowOnly("verbosity", R"("medium")");
}

void ReadCompletionBody(Members& body, CompletionRequest& request) {
  if (request.shape.endpoint == Endpoint::kChat) {
    ReadChat(body, request);
    ReadChatLogprobs(body, request.generate);
  } else {
    ReadCompletion(body, request);
  }
  ReadPlatformOptions(body, "messages", request);
  for (const std::string_view name : {"max_tokens", "max_completion_tokens"}) {
    const std::optional<int> tokens = body.Integer(name, 1, api::kMostInt);
    if (tokens) request.generate.set_max_tokens(*tokens);
    if (tokens && name != "max_tokens") request.spellings.emplace_back("max_tokens", name);
  }
  body.Object("response_format",
              [&](Members& format) { ReadFormat(format, /*is_nested=*/true, request); });
  ReadDelivery(body, request);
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
  // Each choice is a request with its own copy of the prompt.
  if (request.choices * std::ssize(body) > limits.max_request_bytes) {
    return ResourceExhausted("n is {}, and so many copies of {} bytes are over the limit of {}",
                             request.choices, body.size(), limits.max_request_bytes);
  }
  return request;
}

}  // namespace reprise::openai
