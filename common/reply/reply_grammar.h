// From what a request demands of its reply to the one grammar that its worker is given. Errors are
// INVALID_ARGUMENT, and name the field.
#pragma once

#include <span>
#include <string>

#include "common/base/status.h"
#include "common/reply/constraint.h"
#include "common/reply/reply_format.h"
#include "common/reply/tool.h"

namespace reprise {

class Tokenizer;

// Thinking is free. The answer is calls, or text that meets the constraint. With no constraint,
// text is free and may come before calls.
struct ReplyRules {
  ReplyFormat format;
  ReplyStart start = ReplyStart::kFresh;
  const Constraint* constraint = nullptr;
  std::span<const Tool> tools;  // Those that may be called.
  bool must_call = false;       // The answer has no text.
  bool one_call = false;
};

StatusOr<std::string> WriteGrammar(const ReplyRules& rules, const Tokenizer& tokenizer);

// For a reply that has no parts.
StatusOr<std::string> WriteGrammar(const Constraint& constraint);

// Whether its texts may begin with white space. If so, none may part them from the reasoning, and
// none may be dropped there.
bool MayBeginWithSpace(const Constraint& constraint);

}  // namespace reprise
