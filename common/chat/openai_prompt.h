// Reads the prompt out of the body of an OpenAI chat-completions or completions request. Null
// means unset. Members that do not shape the prompt are not looked at. A bad member is
// INVALID_ARGUMENT and is named by its path: "messages[2].content".
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "common/chat/chat_request.h"

namespace reprise {

// Reads `messages`, `tools`, `tool_choice`, `reasoning_effort`, `chat_template_kwargs` and
// `add_generation_prompt`.
StatusOr<ChatRequest> ReadOpenAiChat(const Json& body);

// Reads `prompt`: a text or token ids, either of which may stand alone in a list. The ids are not
// checked against a vocabulary.
using CompletionPrompt = std::variant<std::string, std::vector<TokenId>>;
StatusOr<CompletionPrompt> ReadOpenAiPrompt(const Json& body);

}  // namespace reprise
