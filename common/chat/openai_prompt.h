// Reads the prompt out of the body of an OpenAI chat-completions or completions request. Null
// means unset. The body's other members are not looked at. A bad member, or an unknown one
// within a message, is INVALID_ARGUMENT and is named by its path: "messages[2].content".
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "common/chat/chat_request.h"

namespace reprise {

// As ParseJson, for an object. Schemas, and what a template will see, may hold the numerals of
// json_digits.h.
StatusOr<Json> ParseOpenAiBody(std::string_view text, int max_depth = kDefaultJsonDepth,
                               size_t max_values = SIZE_MAX);

// Whether `value` is null, false or empty, as SDKs write a member that they have no value for.
bool AsksForNothing(const Json& value);

// The refusal of a member whose `name` a client chose. `prefix` is the path up to that name.
Status UnsupportedMember(std::string_view prefix, std::string_view name);

// Reads `messages`, `tools`, `reasoning_effort`, `chat_template_kwargs`, `add_generation_prompt`
// and `continue_final_message`. A `tool_choice` of "none" hides the tools; no other changes the
// prompt.
StatusOr<ChatRequest> ReadOpenAiChat(const Json& body);

// Reads `prompt`: a text or token ids, either of which may stand alone in a list. The ids are not
// checked against a vocabulary.
using CompletionPrompt = std::variant<std::string, std::vector<TokenId>>;
StatusOr<CompletionPrompt> ReadOpenAiPrompt(const Json& body);

}  // namespace reprise
