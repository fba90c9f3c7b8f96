#include "scheduler/api/anthropic/message_request.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "common/chat/reasoning_effort.h"
#include "scheduler/api/anthropic/content_blocks.h"
#include "scheduler/api/shared/chat_options.h"

namespace reprise::anthropic {
namespace {

using api::Members;

void ReadTools(Members& body, api::Request& request) {
  body.Objects("tools", [&](Members& tool) {
    tool.Word("type", {"custom"});
    tool.Require({"input_schema"});
    tool.Allow({"cache_control", "eager_input_streaming"});
    request.spellings.emplace_back(tool.path() + ".function.parameters",
                                   tool.PathOf("input_schema"));
    api::AddTool(api::ReadFunction(tool, "input_schema"), tool, request);
  });
  v1::Chat& chat = *request.generate.mutable_chat();
  body.Object("tool_choice", [&](Members& choice) {
    choice.Require({"type"});
    const std::string_view type = choice.Word("type", {"auto", "any", "tool", "none"});
    if (type == "tool") {
      choice.Require({"name"});
      api::ForceTool(choice.String("name").value_or(""), chat);
    } else {
      api::ChooseTools(type == "any" ? "required" : type, chat);
    }
    if (choice.Boolean("disable_parallel_tool_use") == true && !chat.tools().empty()) {
      chat.set_parallel_tool_calls(false);
    }
  });
  request.spellings.emplace_back("allowed_tools", "tool_choice");
  request.spellings.emplace_back("parallel_tool_calls", "tool_choice.disable_parallel_tool_use");
}

void ReadOutputFormat(Members& format, api::Request& request) {
  format.Require({"type", "schema"});
  format.Word("type", {"json_schema"});
  api::ConstrainToSchema(format, format.PathOf("schema"), format.ObjectText("schema").value_or(""),
                         request);
}

void ReadOutputConfig(Members& body, api::Request& request, Json& arguments) {
  const auto read_format = [&](Members& format) { ReadOutputFormat(format, request); };
  body.Object("output_format", read_format);  // Where the format was while it was in beta.
  body.Object("output_config", [&](Members& config) {
    config.Object("format", read_format);
    const std::string_view effort =
        config.Word("effort", {"low", "medium", "high", "xhigh", "max"});
    if (!effort.empty()) arguments[std::string(kEffortVariable)] = effort;
  });
}

void ReadThinking(Members& thinking, MessageRequest& request, Json& arguments) {
  thinking.Require({"type"});
  const std::string_view type = thinking.Word("type", {"enabled", "adaptive", "disabled"});
  if (type == "disabled") {
    arguments[std::string(kEffortVariable)] = kNoEffort;
    request.spellings.emplace_back(kEffortVariable, "thinking");
    return;
  }
  for (const std::string_view name : kThinkingSwitches) arguments[std::string(name)] = true;
  request.omits_thinking = thinking.Word("display", {"summarized", "omitted"}) == "omitted";
  const std::optional<int> budget = thinking.Integer("budget_tokens", 0, api::kMostInt);
  if (!budget) return;
  v1::GenerateRequest& generate = request.generate;
  if (generate.has_thinking_token_budget() && generate.thinking_token_budget() != *budget) {
    thinking.Reject("budget_tokens", "the same as thinking_token_budget");
  }
  generate.set_thinking_token_budget(*budget);
  request.spellings.emplace_back("thinking_token_budget", "thinking.budget_tokens");
}

// The one edit that changes nothing, which Claude Code always asks for.
void CheckEdit(Members& edit) {
  edit.Require({"type"});
  edit.Word("type", {"clear_thinking_20251015"});
  const Json* keep = edit.Take("keep");
  if (keep == nullptr || *keep != "all") {
    edit.Require({"keep"});
    edit.AllowOnly("keep", R"({"type": "all"})");
  }
}

void ReadMessageBody(Members& body, MessageRequest& request) {
  v1::GenerateRequest& generate = request.generate;
  ReadConversation(body, request);
  api::ReadSharedOptions(body, request);
  if (const auto tokens = body.Integer("max_tokens", 1, api::kMostInt)) {
    generate.set_max_tokens(*tokens);
  }
  for (std::string& stop : body.Strings("stop_sequences")) generate.add_stop(std::move(stop));
  request.spellings.emplace_back("stop", "stop_sequences");
  request.spellings.emplace_back("stop_token_ids", "stop_token_ids");
  ReadTools(body, request);

  Json arguments = Json::object();
  ReadOutputConfig(body, request, arguments);
  body.Object("thinking", [&](Members& thinking) { ReadThinking(thinking, request, arguments); });
  api::ReadTemplateArguments(body, arguments, *generate.mutable_chat());

  body.Object("metadata", [&](Members& metadata) {
    generate.set_user(metadata.String("user_id").value_or(""));
  });
  body.Object("context_management", [](Members& rules) { rules.Objects("edits", CheckEdit); });
  body.Allow({"cache_control", "service_tier", "speed"});
}

}  // namespace

StatusOr<MessageRequest> ReadMessageRequest(std::string_view body, const RequestLimits& limits) {
  MessageRequest request;
  RETURN_IF_ERROR(api::ReadRequestBody(
      body, limits, [&](Members& members) { ReadMessageBody(members, request); }));
  return request;
}

}  // namespace reprise::anthropic
