#pragma once

#include <string_view>

#include "absl/time/civil_time.h"
#include "common/base/status.h"
#include "common/chat/chat_request.h"
#include "common/chat/chat_template.h"

namespace reprise {

// INVALID_ARGUMENT, naming the field, if `chat` asks for something that the reply to `prompt` would
// lack. `prompt` is what `chat_template` made of `chat` on `date`.
Status CheckChatIsHonoured(const ChatTemplate& chat_template, const ChatRequest& chat,
                           absl::CivilDay date, std::string_view prompt);

}  // namespace reprise
