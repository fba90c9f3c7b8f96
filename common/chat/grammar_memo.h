#pragma once

#include <string>
#include <string_view>

#include "common/reply/reply_grammar.h"

namespace reprise {

class SegmentMemo;

// Where to remember what a tenant's text was turned into. It saves time and changes no result.
struct PromptMemo {
  SegmentMemo* memo = nullptr;
  std::string_view tenant;
};

// As WriteGrammar, but an agent that sends the same tools at every step pays for them once. One
// tokenizer always comes with the same format.
StatusOr<std::string> RecallGrammar(const ReplyRules& rules, const Tokenizer& tokenizer,
                                    const PromptMemo& memo);
StatusOr<std::string> RecallGrammar(const Constraint& constraint, const PromptMemo& memo);

}  // namespace reprise
