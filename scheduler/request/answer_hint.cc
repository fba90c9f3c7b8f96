#include "scheduler/request/answer_hint.h"

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>

#include "common/base/json_digits.h"

namespace reprise {

void AddAnswerHint(v1::GenerateRequest& request) {
  constexpr size_t kMostHintValues = size_t{1} << 18;
  const v1::Chat& chat = request.chat();
  if (!request.constraint().has_json_schema() || chat.tools().empty() ||
      chat.tool_choice() == "none") {
    return;
  }
  // Its spacing must not matter. A bad one is refused when the grammar is written.
  const StatusOr<Json> schema =
      ParseJsonKeepingDigits(request.constraint().json_schema(), KeepDigits::kWhereLost,
                             kDefaultJsonDepth, kMostHintValues);
  if (!schema.ok()) return;
  // That message is the same at each step of an agent, so the cache keeps what follows it.
  auto& messages = *request.mutable_chat()->mutable_messages();
  const auto end = messages.end() - (chat.continue_final_message() && !messages.empty() ? 1 : 0);
  const auto first = std::find_if(messages.begin(), end,
                                  [](const v1::Message& one) { return one.role() == "user"; });
  if (first == end) return;
  first->mutable_content()
      ->append("\n\nWrite your final answer as JSON that matches this schema:\n")
      .append(DumpJsonWithDigits(*schema));
}

}  // namespace reprise
