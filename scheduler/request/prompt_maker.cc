#include "scheduler/request/prompt_maker.h"

#include "absl/time/clock.h"
#include "common/base/fault.h"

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
      .add_generation_prompt = !chat.has_add_generation_prompt() || chat.add_generation_prompt()};
  request.messages.reserve(chat.messages_size());
  for (const v1::Message& message : chat.messages()) {
    request.messages.push_back(ToChatMessage(message));
  }
  return request;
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

StatusOr<std::pair<Prompt, ReplyParser>> PromptMaker::ForReply(v1::GenerateRequest& request,
                                                               absl::CivilDay date,
                                                               const ServedModel& model,
                                                               std::string_view tenant,
                                                               int context) {
  RETURN_IF_ERROR(CheckHasTokenizer(model));
  const PromptBuilder& builder = *model.prompts;
  const PromptMemo memo = {.memo = &memo_, .tenant = tenant};
  if (request.has_text()) {
    ASSIGN_OR_RETURN(Prompt prompt,
                     builder.FromText(std::move(*request.mutable_text()), memo, context));
    return std::pair(std::move(prompt), ReplyParser());
  }
  ASSIGN_OR_RETURN(const ChatRequest chat, ToChatRequest(request.chat(), limits_.max_messages));
  ASSIGN_OR_RETURN(Prompt prompt, builder.FromChat(chat, date, memo, context));
  RETURN_IF_ERROR(builder.CheckIsHonoured(chat, date, prompt));
  ReplyParser parser = builder.MakeReplyParser(chat, prompt);
  return std::pair(std::move(prompt), std::move(parser));
}

}  // namespace reprise
