#include "scheduler/api/anthropic/content_blocks.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/fault.h"
#include "scheduler/api/shared/block_writer.h"
#include "scheduler/api/shared/chat_options.h"

namespace reprise::anthropic {
namespace {

using api::Members;

std::string_view KindOf(Members& block, Members::Names kinds) {
  block.Require({"type"});
  block.Allow({"cache_control"});  // Every prefix is cached.
  return block.Word("type", kinds);
}

std::string ReadTextBlock(Members& block) {
  KindOf(block, {"text"});
  block.Require({"text"});
  block.Allow({"citations", "parsed_output"});
  return block.String("text").value_or("");
}

// Claude Code tells Anthropic about itself in such a block. It is not meant for the model, and as
// it differs in each request, nothing after it would ever be found in the cache.
std::string ReadSystemBlock(Members& block) {
  std::string text = ReadTextBlock(block);
  if (text.starts_with("x-anthropic-billing-header:") && text.find('\n') == std::string::npos) {
    text.clear();
  }
  return text;
}

std::string ReadThinkingBlock(Members& block) {
  std::string thinking = block.String("thinking").value_or("");
  const std::string signature = block.String("signature").value_or("");
  if (!thinking.empty() || signature.empty()) return thinking;
  std::optional<std::string> unpacked = api::UnpackReasoning(signature);
  if (unpacked) return *std::move(unpacked);
  block.Fail(BadField(block.PathOf("signature"), "was not written by this service"));
  return "";
}

void ReadAssistantTurn(Members& message, api::Request& request) {
  v1::Message& turn = api::AddMessage("assistant", message.path(), request);
  message.Objects("content", [&](Members& block) {
    const std::string_view kind = KindOf(block, {"text", "thinking", "tool_use"});
    if (kind == "thinking") {
      turn.mutable_reasoning()->append(ReadThinkingBlock(block));
    } else if (kind == "text") {
      turn.mutable_content()->append(ReadTextBlock(block));
    } else {
      block.Require({"id", "name", "input"});
      block.AllowOnly("caller", R"({"type": "direct"})");
      v1::ToolCall& call = api::AddCall(block.path(), request);
      call.set_id(block.String("id").value_or(""));
      call.set_name(block.String("name").value_or(""));
      call.set_arguments(block.ObjectText("input").value_or(""));
    }
  });
}

void ReadToolResult(Members& block, api::Request& request) {
  block.Require({"tool_use_id"});
  v1::Message& result = api::AddMessage("tool", block.path(), request);
  result.set_tool_call_id(block.String("tool_use_id").value_or(""));
  const bool has_failed = block.Word("status", {"completed", "failed"}) == "failed";
  // No template has a place for the flag.
  const bool is_error = block.Boolean("is_error").value_or(false) || has_failed;
  result.set_content((is_error ? "Error: " : "") + block.Text("content", ReadTextBlock));
}

void ReadUserTurn(Members& message, api::Request& request) {
  v1::Message* words = nullptr;
  message.Objects("content", [&](Members& block) {
    if (KindOf(block, {"text", "tool_result"}) == "tool_result") {
      words = nullptr;
      return ReadToolResult(block, request);
    }
    if (words == nullptr) words = &api::AddMessage("user", message.path(), request);
    words->mutable_content()->append(ReadTextBlock(block));
  });
}

void ReadTurn(Members& message, api::Request& request) {
  message.Require({"role", "content"});
  const std::string_view role = message.Word("role", {"user", "assistant", "system"});
  const Json* content = message.Take("content");
  if (role == "system" || content == nullptr || !content->is_array() || content->empty()) {
    std::string text = message.Text("content", ReadTextBlock);
    return api::AddMessage(role, message.path(), request).set_content(std::move(text));
  }
  role == "user" ? ReadUserTurn(message, request) : ReadAssistantTurn(message, request);
}

}  // namespace

void ReadConversation(Members& body, api::Request& request) {
  v1::Chat& chat = *request.generate.mutable_chat();
  if (std::string system = body.Text("system", ReadSystemBlock); !system.empty()) {
    api::AddMessage("system", "system", request).set_content(std::move(system));
  }
  const int opening = chat.messages_size();
  body.Objects("messages", [&](Members& message) { ReadTurn(message, request); });
  if (chat.messages_size() == opening) {
    return body.Reject("messages", "a list of at least one message");
  }
  if (chat.messages().rbegin()->role() != "assistant") return;
  chat.set_continue_final_message(true);
  request.spellings.emplace_back("continue_final_message", "messages");
}

}  // namespace reprise::anthropic
