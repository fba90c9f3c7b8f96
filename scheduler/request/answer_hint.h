#pragma once

#include "common/chat/grammar_memo.h"
#include "reprise/v1/inference.pb.h"

namespace reprise {

// Tells the model of a JSON schema that stands beside tools, at the end of the first user message.
//
// Such a reply is either calls or JSON. A model that was not told means to answer in prose, and of
// the two openings that are left to it, that of a call is often the likelier. Its agent then calls
// the same tool for ever. The wording is part of those requests' digests, and must not change.
// With a memo, an agent that sends the same schema at every step has it parsed only at the first.
void AddAnswerHint(v1::GenerateRequest& request, const PromptMemo& memo = {});

}  // namespace reprise
