#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/chat/chat_request.h"
#include "common/chat/grammar_memo.h"
#include "common/reply/constraint.h"
#include "common/reply/reply_format.h"
#include "common/reply/reply_parser.h"

namespace reprise {

class Tokenizer;

// As in ThinkingBudget of worker.proto.
struct ThinkingMarks {
  std::string begin;
  std::string end;
  std::vector<TokenId> closing;
};

// How the reply to one prompt is to be bound and read.
struct ReplyPlan {
  ReplyParser parser;
  std::string grammar;                    // For the worker. Empty if the reply is free.
  std::optional<ThinkingMarks> thinking;  // Unset if the reply cannot think.

  // What `parser.splitter` was made from.
  ReplyFormat format;
  ReplyStart start = ReplyStart::kInAnswer;
  bool keeps_space = false;
};

// For a prompt of text or ids, whose reply has no parts.
StatusOr<ReplyPlan> PlanPlainReply(const std::optional<Constraint>& constraint,
                                   const PromptMemo& memo);

// `prompt` is what the model's template made of `chat`. Errors are INVALID_ARGUMENT, and name the
// field.
StatusOr<ReplyPlan> PlanChatReply(const ChatRequest& chat, std::string_view prompt,
                                  const std::optional<Constraint>& constraint, ReplyFormat format,
                                  const Tokenizer& tokenizer, const PromptMemo& memo);

}  // namespace reprise
