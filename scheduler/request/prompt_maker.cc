#include "scheduler/request/prompt_maker.h"

#include <optional>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/fault.h"
#include "scheduler/request/answer_hint.h"

namespace reprise {
namespace {

ChatMessage ToChatMessage(const v1::Message& given) {
  ChatMessage message = {.role = given.role(),
                         .name = given.name(),
                         .reasoning = given.reasoning(),
                         .tool_call_id = given.tool_call_id()};
  // Clients whose protobuf cannot tell unset from empty leave out an empty content.
  if (given.has_content() || given.tool_calls().empty()) message.content = given.content();
  for (const v1::ToolCall& call : given.tool_calls()) {
    message.tool_calls.push_back(
        {.id = call.id(), .name = call.name(), .arguments = call.arguments()});
  }
  return message;
}

Status CheckHasTokenizer(const ServedModel& model) {
  if (model.prompts != nullptr) return OkStatus();
  return InvalidArgument("the model has no tokenizer.json, so its prompts must be token ids");
}

StatusOr<ChatRequest> ToChatRequest(const v1::Chat& chat, int max_messages) {
  RETURN_IF_ERROR(CheckMessageCount(chat.messages_size(), max_messages));
  ChatRequest request = {
      .tools = {chat.tools().begin(), chat.tools().end()},
      .template_arguments = chat.template_arguments(),
      .add_generation_prompt = chat.has_add_generation_prompt() ? chat.add_generation_prompt()
                                                                : !chat.continue_final_message(),
      .continue_final_message = chat.continue_final_message(),
      .tool_choice = chat.tool_choice(),
      .allowed_tools = {chat.allowed_tools().begin(), chat.allowed_tools().end()},
      .parallel_tool_calls = !chat.has_parallel_tool_calls() || chat.parallel_tool_calls()};
  request.messages.reserve(chat.messages_size());
  for (const v1::Message& message : chat.messages()) {
    request.messages.push_back(ToChatMessage(message));
  }
  return request;
}

StatusOr<std::optional<Constraint>> ConstraintOf(const v1::GenerateRequest& request) {
  if (!request.has_constraint()) return std::optional<Constraint>();
  using Kind = Constraint::Kind;
  const v1::Constraint& given = request.constraint();
  std::vector<Constraint> set;
  if (given.has_json_schema()) set.push_back({Kind::kJsonSchema, given.json_schema()});
  if (given.has_regex()) set.push_back({Kind::kRegex, given.regex()});
  if (given.has_grammar()) set.push_back({Kind::kGrammar, given.grammar()});
  if (!given.choices().empty()) {
    set.push_back({Kind::kChoices, "", {given.choices().begin(), given.choices().end()}});
  }
  if (set.size() == 1) return std::optional(std::move(set[0]));
  return BadField("constraint",
                  "has {} of json_schema, regex, choices and grammar; it must have one",
                  set.size());
}

}  // namespace

Status CheckMessageCount(size_t count, int max_messages) {
  if (std::cmp_less_equal(count, max_messages)) return OkStatus();
  return BadField("messages", "has {} entries; the limit is {}", count, max_messages);
}

StatusOr<absl::CivilDay> PromptMaker::DateOf(std::string_view template_date) const {
  return date_.ForRequest(template_date, absl::Now());
}

StatusOr<Prompt> PromptMaker::FromChat(const v1::Chat& chat, absl::CivilDay date,
                                       const ServedModel& model, std::string_view tenant) {
  RETURN_IF_ERROR(CheckHasTokenizer(model));
  ASSIGN_OR_RETURN(const ChatRequest request, ToChatRequest(chat, limits_.max_messages));
  return model.prompts->FromChat(request, date, {.memo = &memo_, .tenant = tenant});
}

StatusOr<Prompt> PromptMaker::FromText(std::string text, const ServedModel& model,
                                       std::string_view tenant) {
  RETURN_IF_ERROR(CheckHasTokenizer(model));
  return model.prompts->FromText(std::move(text), {.memo = &memo_, .tenant = tenant});
}

StatusOr<std::pair<Prompt, ReplyPlan>> PromptMaker::ForReply(v1::GenerateRequest& request,
                                                             absl::CivilDay date,
                                                             const ServedModel& model,
                                                             std::string_view tenant, int context) {
  ASSIGN_OR_RETURN(const std::optional<Constraint> constraint, ConstraintOf(request));
  if (!request.has_tokens()) RETURN_IF_ERROR(CheckHasTokenizer(model));
  if (constraint && model.prompts == nullptr) {
    return BadField("constraint", "is set, but the model has no tokenizer");
  }
  const PromptMemo memo = {.memo = &memo_, .tenant = tenant};
  AddAnswerHint(request, memo);
  const std::optional<int> limit =
      request.truncate_prompt_tokens() == 0 ? std::optional(context) : std::nullopt;
  Prompt prompt;
  if (request.has_chat()) {
    ASSIGN_OR_RETURN(const ChatRequest chat, ToChatRequest(request.chat(), limits_.max_messages));
    ASSIGN_OR_RETURN(prompt, model.prompts->FromChat(chat, date, memo, limit));
    ASSIGN_OR_RETURN(ReplyPlan plan,
                     model.prompts->PlanReply(chat, date, prompt, constraint, memo));
    return std::pair(std::move(prompt), std::move(plan));
  }
  if (request.has_text()) {
    ASSIGN_OR_RETURN(prompt,
                     model.prompts->FromText(std::move(*request.mutable_text()), memo, limit));
  } else {
    prompt.tokens.assign(request.tokens().ids().begin(), request.tokens().ids().end());
  }
  ASSIGN_OR_RETURN(ReplyPlan plan, PlanPlainReply(constraint, memo));
  return std::pair(std::move(prompt), std::move(plan));
}

}  // namespace reprise
