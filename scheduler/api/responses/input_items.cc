#include "scheduler/api/responses/input_items.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "common/base/fault.h"
#include "scheduler/api/shared/block_writer.h"
#include "scheduler/api/shared/chat_options.h"

namespace reprise::responses {
namespace {

using api::Members;

std::string ReadPart(Members& part) {
  part.Require({"type"});
  const std::string_view type = part.Word("type", {"input_text", "output_text", "text", "refusal"});
  const std::string_view name = type == "refusal" ? "refusal" : "text";
  part.Require({name});
  part.Allow({"annotations", "logprobs", "parsed", "prompt_cache_breakpoint"});
  return part.String(name).value_or("");
}

std::string ReadThought(Members& part) {
  part.Word("type", {"reasoning_text", "summary_text", "text"});
  part.Require({"text"});
  return part.String("text").value_or("");
}

// The fullest of the three forms that a client may have kept.
std::string ReadReasoning(Members& item) {
  std::string content = item.Text("content", ReadThought);
  std::string summary = item.Text("summary", ReadThought);
  const std::string packed = item.String("encrypted_content").value_or("");
  if (!content.empty()) return content;
  if (packed.empty()) return summary;
  std::optional<std::string> unpacked = api::UnpackReasoning(packed);
  if (unpacked) return *std::move(unpacked);
  item.Fail(BadField(item.PathOf("encrypted_content"), "was not written by this service"));
  return "";
}

class ItemReader {
 public:
  explicit ItemReader(api::Request& request) : request_(request) {}

  void Read(Members& item) {
    const std::string_view type =
        item.Word("type", {"message", "reasoning", "function_call", "function_call_output"});
    item.Allow({"id", "status"});
    if (type == "reasoning") return AddReasoning(item);
    if (type == "function_call") return AddCall(item);
    if (type == "function_call_output") return AddOutput(item);
    AddMessage(item);
  }

 private:
  // The last message, if it is the assistant's.
  v1::Message* OpenTurn() {
    auto& messages = *request_.generate.mutable_chat()->mutable_messages();
    if (messages.empty() || messages.rbegin()->role() != "assistant") return nullptr;
    return &*messages.rbegin();
  }

  void AddReasoning(Members& item) {
    const std::string reasoning = ReadReasoning(item);
    if (reasoning.empty()) return;
    v1::Message* turn = OpenTurn();
    if (turn == nullptr || turn->has_content() || !turn->tool_calls().empty()) {
      turn = &api::AddMessage("assistant", item.path(), request_);
    }
    turn->mutable_reasoning()->append(reasoning);
  }

  void AddMessage(Members& item) {
    item.Require({"role", "content"});
    item.Word("phase", {"commentary", "final_answer"});  // What follows it shows which it was.
    const std::string_view role = item.Word("role", {"user", "assistant", "system", "developer"});
    v1::Message* turn = role == "assistant" ? OpenTurn() : nullptr;
    if (turn == nullptr || (turn->has_content() && turn->tool_calls().empty())) {
      turn = &api::AddMessage(role, item.path(), request_);
    }
    turn->mutable_content()->append(item.Text("content", ReadPart));
  }

  void AddCall(Members& item) {
    item.Require({"call_id", "name"});
    item.Allow({"parsed_arguments"});
    item.AllowOnly("caller", R"({"type": "direct"})");
    if (OpenTurn() == nullptr) api::AddMessage("assistant", item.path(), request_);
    v1::ToolCall& call = api::AddCall(item.path(), request_);
    call.set_id(item.String("call_id").value_or(""));
    const std::string space = item.String("namespace").value_or("");
    call.set_name(QualifiedName(space, item.String("name").value_or("")));
    call.set_arguments(item.String("arguments").value_or(""));
  }

  void AddOutput(Members& item) {
    item.Require({"output"});
    item.AllowOnly("caller", R"({"type": "direct"})");
    v1::Message& message = api::AddMessage("tool", item.path(), request_);
    message.set_tool_call_id(item.String("call_id").value_or(""));
    const std::string space = item.String("namespace").value_or("");
    if (const auto name = item.String("name")) message.set_name(QualifiedName(space, *name));
    message.set_content(item.Text("output", ReadPart));
  }

  api::Request& request_;
};

}  // namespace

void ReadInput(Members& body, api::Request& request) {
  request.spellings.emplace_back("messages", "input");
  const Json* input = body.Take("input");
  std::string instructions = body.String("instructions").value_or("");
  if (instructions.empty()) body.Require({"input"});
  v1::Message* opening = nullptr;
  if (!instructions.empty()) {
    opening = &api::AddMessage("system", "instructions", request);
    opening->set_content(std::move(instructions));
  }
  if (input != nullptr && input->is_string()) {
    return api::AddMessage("user", "input", request).set_content(input->get<std::string>());
  }
  ItemReader reader(request);
  auto& messages = *request.generate.mutable_chat()->mutable_messages();
  body.Objects("input", [&](Members& item) {
    reader.Read(item);
    // Many templates take only one system message, and agents send their own after `instructions`.
    if (opening == nullptr || messages.size() != 2) return;
    if (messages[1].role() != "system" && messages[1].role() != "developer") return;
    opening->mutable_content()->append("\n\n").append(messages[1].content());
    messages.RemoveLast();
    request.spellings.pop_back();
  });
}

std::string QualifiedName(std::string_view space, std::string_view name) {
  return space.empty() ? std::string(name) : fmt::format("{}__{}", space, name);
}

}  // namespace reprise::responses
