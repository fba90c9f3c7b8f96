// The input is a model's reply, then after a rule the definition of a tool. In every format, the
// parts do not depend on how the reply streams, and each call can be sent back in the next turn.
#include <nlohmann/json.hpp>

#include "common/base/json_digits.h"
#include "common/chat/reply_parser.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

ReplyParts Parse(ReplyParser parser, const std::vector<std::string_view>& pieces) {
  ReplyParts parts;
  for (const std::string_view piece : pieces) {
    ReplyParts more;
    parser.Feed(piece, more);
    REPRISE_CHECK(IsUtf8(more.text) && IsUtf8(more.reasoning));
    parts.text += more.text;
    parts.reasoning += more.reasoning;
    parts.tool_calls.insert(parts.tool_calls.end(), more.tool_calls.begin(), more.tool_calls.end());
  }
  parser.Finish(parts);
  return parts;
}

ReplyParts ParseInTwoSteps(ReplyParser parser, const std::vector<std::string_view>& pieces) {
  ReplyParts parts;
  for (const std::string_view piece : pieces)
    parser.Feed(parser.FeedReasoning(piece, parts), parts);
  parser.Finish(parts);
  return parts;
}

void CheckParts(std::string_view reply, const ReplyParser& parser, bool has_reasoning) {
  const ReplyParts parts = Parse(parser, {reply});
  REPRISE_CHECK(parts == Parse(parser, CutIntoPieces(reply)));
  REPRISE_CHECK(parts == ParseInTwoSteps(parser, CutIntoPieces(reply)));
  for (const ToolCall& call : parts.tool_calls) {
    const StatusOr<Json> arguments = ParseJsonKeepingDigits(call.arguments, KeepDigits::kWhereLost);
    REPRISE_CHECK(!call.name.empty() && IsUtf8(call.name));
    REPRISE_CHECK(arguments.ok() && arguments->is_object());
  }
  // What is no call, however much it looks like one, reaches the client unchanged.
  if (!has_reasoning && parts.tool_calls.empty()) REPRISE_CHECK(parts.text == reply);
}

}  // namespace

void Fuzz(std::string_view input) {
  if (!IsUtf8(input)) return;  // StreamDecoder gives nothing else.
  const auto [reply, tool] = SplitAtRule(input);
  for (const CallSyntax syntax : {CallSyntax::kLlama, CallSyntax::kQwen, CallSyntax::kGlm}) {
    for (const bool has_reasoning : {false, true}) {
      const std::string_view prompt = reply.size() % 4 == 0 ? kReasoningOpen : "";
      CheckParts(reply, ReplyParser({syntax, has_reasoning}, {std::string(tool)}, prompt),
                 has_reasoning);
    }
  }
}

}  // namespace reprise
