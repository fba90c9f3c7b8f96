#pragma once

#include "common/base/status.h"
#include "common/chat/chat_request.h"
#include "common/chat/template_files.h"
#include "common/jinja/value.h"

namespace reprise {

// How a template wants to be given an assistant's tool calls. The defaults suit most.
struct CallConvention {
  bool absent_content_is_none = false;  // Otherwise it is the empty string.
  bool arguments_are_text = false;      // Otherwise they are a dict.
};

// Checks `chat` and turns it into the variables that transformers would pass. They borrow from
// `chat` and `tokens`. Every string that the request chose has Origin::kRequest; a role is one of a
// fixed few, and so counts as the template's own text, from which it may build a special token.
StatusOr<jinja::Dict> MakeTemplateVariables(const ChatRequest& chat, const NamedTokens& tokens,
                                            CallConvention convention, int max_json_depth);

}  // namespace reprise
