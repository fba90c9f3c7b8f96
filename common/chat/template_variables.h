#pragma once

#include "common/base/status.h"
#include "common/chat/chat_request.h"
#include "common/chat/template_files.h"
#include "common/jinja/value.h"
#include "common/reply/reply_format.h"

namespace reprise {

// How a template wants to be given tools and calls. The defaults suit most.
struct CallConvention {
  bool absent_content_is_none = false;  // Otherwise it is the empty string.
  bool arguments_are_text = false;      // Otherwise they are a dict.
  // The tools are JSON text, as `tools` of a system message that comes first.
  bool tools_in_system_message = false;

  // With these, any reply can be sent back.

  // A turn with several calls becomes several turns, each followed by its result.
  bool one_call_a_turn = false;
  // Reasoning is called `thinking`, and takes in any text that comes with a call.
  bool reasoning_is_thinking = false;
  // For a template that prints no calls: they are added to the content in this format, which has
  // ArgumentStyle::kJsonWithName.
  const CallFormat* calls_in_content = nullptr;
};

// Checks `chat` and turns it into the variables that transformers would pass. They borrow from
// `chat` and `tokens`. Every string that the request chose has Origin::kRequest; a role is one of a
// fixed few, and so counts as the template's own text, from which it may build a special token.
StatusOr<jinja::Dict> MakeTemplateVariables(const ChatRequest& chat, const NamedTokens& tokens,
                                            CallConvention convention, int max_json_depth);

}  // namespace reprise
