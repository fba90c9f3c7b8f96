#include "common/chat/reply_plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "common/base/fault.h"
#include "common/base/json_fields.h"
#include "common/reply/reply_grammar.h"
#include "common/reply/tool.h"
#include "common/text/tokenizer.h"

namespace reprise {
namespace {

ReplyStart StartOfReply(const ChatRequest& chat, std::string_view prompt,
                        const ReasoningFormat* marks) {
  if (marks == nullptr) return ReplyStart::kInAnswer;
  prompt = WithoutTrailingSpace(prompt);
  if (prompt.ends_with(marks->open)) return ReplyStart::kReasoningOpened;
  if (marks->has_headers()) {
    return chat.continue_final_message ? ReplyStart::kInAnswer : ReplyStart::kFresh;
  }
  if (prompt.ends_with(marks->close)) return ReplyStart::kReasoningClosed;
  if (!chat.continue_final_message) return ReplyStart::kFresh;
  const std::string_view begun = WithoutLeadingSpace(*chat.messages.back().content);
  if (begun.empty()) return ReplyStart::kFresh;
  const bool is_open = begun.starts_with(marks->open) && begun.find(marks->close) == begun.npos;
  return is_open ? ReplyStart::kInReasoning : ReplyStart::kInAnswer;
}

Status NoSuchTool(std::string_view field, const std::string& name) {
  const Json quoted = name;
  return BadField(field, "names the tool {}, which the request does not offer", Excerpt(&quoted));
}

// Those that the reply may call.
StatusOr<std::vector<Tool>> CallableTools(const ChatRequest& chat, std::vector<Tool> tools) {
  if (!chat.allowed_tools.empty()) {
    absl::flat_hash_set<std::string> offered;
    for (const Tool& tool : tools) offered.insert(tool.name);
    for (const std::string& name : chat.allowed_tools) {
      if (!offered.contains(name)) return NoSuchTool("allowed_tools", name);
    }
    const absl::flat_hash_set<std::string> allowed(chat.allowed_tools.begin(),
                                                   chat.allowed_tools.end());
    std::erase_if(tools, [&](const Tool& tool) { return !allowed.contains(tool.name); });
  }
  if (chat.names_a_tool()) {
    std::erase_if(tools, [&](const Tool& tool) { return tool.name != chat.tool_choice; });
    if (tools.empty()) return NoSuchTool("tool_choice", chat.tool_choice);
  }
  if (chat.tool_choice == "required" && tools.empty()) {
    return BadField("tool_choice", R"(is "required", but the request has no tools)");
  }
  return tools;
}

StatusOr<ThinkingMarks> MarksOfThinking(const ReasoningFormat& marks, ReplyStart start,
                                        bool may_call, const Tokenizer& tokenizer) {
  const bool is_open = start == ReplyStart::kReasoningOpened || start == ReplyStart::kInReasoning;
  ASSIGN_OR_RETURN(std::vector<TokenId> closing,
                   tokenizer.Encode(fmt::format("{}{}{}", marks.close, marks.next_message,
                                                may_call ? "" : marks.text_open)));
  return ThinkingMarks{.begin = std::string(is_open ? "" : marks.open),
                       .end = std::string(marks.close),
                       .closing = std::move(closing)};
}

int CountCalls(const ChatRequest& chat) {
  size_t count = 0;
  for (const ChatMessage& message : chat.messages) count += message.tool_calls.size();
  return static_cast<int>(count);
}

}  // namespace

StatusOr<ReplyPlan> PlanPlainReply(const std::optional<Constraint>& constraint,
                                   const PromptMemo& memo) {
  ReplyPlan plan;
  if (constraint) {
    ASSIGN_OR_RETURN(plan.grammar, RecallGrammar(*constraint, memo));
  }
  return plan;
}

StatusOr<ReplyPlan> PlanChatReply(const ChatRequest& chat, std::string_view prompt,
                                  const std::optional<Constraint>& constraint, ReplyFormat format,
                                  const Tokenizer& tokenizer, const PromptMemo& memo) {
  ASSIGN_OR_RETURN(const std::vector<Tool> tools, ReadTools(chat.tools));
  ASSIGN_OR_RETURN(std::vector<Tool> callable, CallableTools(chat, tools));
  if (!chat.shows_tools()) {
    callable.clear();
    format.calls = nullptr;
  } else if (format.calls == nullptr) {
    return BadField("tools",
                    "is set, but it is not known how this model writes a call: the service must be "
                    "started with a --reply-format that has calls");
  }
  ReplyStart start = StartOfReply(chat, prompt, format.reasoning);
  // No white space may be dropped from an answer that is bound.
  if (constraint && start == ReplyStart::kReasoningClosed) start = ReplyStart::kInAnswer;

  const bool keeps_space = constraint && MayBeginWithSpace(*constraint);
  ReplyPlan plan = {.parser = {.splitter = ReasoningSplitter(format, start, keeps_space)},
                    .format = format,
                    .start = start,
                    .keeps_space = keeps_space};
  if (format.calls != nullptr) {
    plan.parser.answer = AnswerParser(*format.calls, tools,
                                      {.prompt = prompt,
                                       .earlier_calls = CountCalls(chat),
                                       .is_calls_or_text = constraint && !format.has_headers()});
  }
  if (start != ReplyStart::kInAnswer) {
    ASSIGN_OR_RETURN(plan.thinking,
                     MarksOfThinking(*format.reasoning, start, !callable.empty(), tokenizer));
  }
  const ReplyRules rules = {.format = format,
                            .start = start,
                            .constraint = constraint ? &*constraint : nullptr,
                            .tools = callable,
                            .must_call = chat.tool_choice == "required" || chat.names_a_tool(),
                            .one_call = !chat.parallel_tool_calls || chat.names_a_tool()};
  const bool binds_calls = rules.must_call || rules.one_call || callable.size() < tools.size() ||
                           std::ranges::any_of(callable, &Tool::is_strict);
  if (constraint || (binds_calls && !callable.empty())) {
    ASSIGN_OR_RETURN(plan.grammar, RecallGrammar(rules, tokenizer, memo));
  }
  return plan;
}

}  // namespace reprise
