#include "scheduler/request/answer_hint.h"

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json_digits.h"
#include "common/text/segment_memo.h"

namespace reprise {
namespace {

// The schema in one spelling, since its spacing must not matter. Empty if it is not JSON.
std::optional<std::string> SchemaToShow(const std::string& given, const PromptMemo& memo) {
  constexpr size_t kMostHintValues = size_t{1} << 18;
  // No text that is tokenized begins with this byte, and nor does the key of a grammar.
  const std::string text = '\xFE' + given;
  const SegmentMemo::Key key = {.tokenizer = 0, .tenant = memo.tenant, .text = text};
  if (std::vector<TokenId> bytes; memo.memo != nullptr && memo.memo->Append(key, bytes)) {
    return std::string(bytes.begin(), bytes.end());
  }
  const StatusOr<Json> schema =
      ParseJsonKeepingDigits(given, KeepDigits::kWhereLost, kDefaultJsonDepth, kMostHintValues);
  if (!schema.ok()) return std::nullopt;
  std::string shown = DumpJsonWithDigits(*schema);
  if (memo.memo != nullptr) {
    memo.memo->Remember(key, std::vector<TokenId>(shown.begin(), shown.end()));
  }
  return shown;
}

}  // namespace

void AddAnswerHint(v1::GenerateRequest& request, const PromptMemo& memo) {
  const v1::Chat& chat = request.chat();
  if (!request.constraint().has_json_schema() || chat.tools().empty() ||
      chat.tool_choice() == "none") {
    return;
  }
  const std::optional<std::string> schema = SchemaToShow(request.constraint().json_schema(), memo);
  if (!schema) return;  // It is refused when the grammar is written.
  // That message is the same at each step of an agent, so the cache keeps what follows it.
  auto& messages = *request.mutable_chat()->mutable_messages();
  const auto end = messages.end() - (chat.continue_final_message() && !messages.empty() ? 1 : 0);
  const auto first = std::find_if(messages.begin(), end,
                                  [](const v1::Message& one) { return one.role() == "user"; });
  if (first == end) return;
  first->mutable_content()
      ->append("\n\nWrite your final answer as JSON that matches this schema:\n")
      .append(*schema);
}

}  // namespace reprise
