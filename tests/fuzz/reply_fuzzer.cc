// The input is a model's reply, then after a rule the definition of a tool. In every format, the
// parts do not depend on how the reply streams, and each call can be sent back in the next turn.
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json_digits.h"
#include "common/reply/json_reader.h"
#include "tests/common/reply/parse_reply.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

bool IsObject(std::string_view text) {
  const StatusOr<Json> json = ParseJsonKeepingDigits(text, KeepDigits::kWhereLost);
  return json.ok() && json->is_object();
}

void CheckWholeCharacters(ReplyParser parser, std::string_view reply) {
  for (const std::string_view piece : CutIntoPieces(reply)) {
    ParsedReply more;
    FeedPiece(parser, piece, more);
    REPRISE_CHECK(IsUtf8(more.answer.text) && IsUtf8(more.reasoning));
    for (const CallPiece& call : more.answer.calls) {
      REPRISE_CHECK(IsUtf8(call.id) && IsUtf8(call.name) && IsUtf8(call.arguments));
    }
  }
}

void CheckParts(std::string_view reply, const ReplyParser& parser, bool has_reasoning) {
  const ParsedReply parsed = ParseReply(parser, {reply});
  REPRISE_CHECK(parsed == ParseReply(parser, CutIntoPieces(reply)));
  CheckWholeCharacters(parser, reply);
  int whole_calls = 0;
  for (const CallPiece& call : parsed.answer.calls) {
    REPRISE_CHECK(!call.name.empty());
    if (IsObject(call.arguments)) {
      ++whole_calls;
      continue;
    }
    const std::optional<std::string> finished = FinishedJson(call.arguments);
    REPRISE_CHECK(call.arguments.size() >= kBytesBeforeACallStreams && finished &&
                  IsObject(*finished));
  }
  REPRISE_CHECK(whole_calls == parsed.whole_calls);
  // What is no call, however much it looks like one, reaches the client unchanged.
  if (!has_reasoning && parsed.answer.calls.empty()) REPRISE_CHECK(parsed.answer.text == reply);
}

}  // namespace

void Fuzz(std::string_view input) {
  if (!IsUtf8(input)) return;  // StreamDecoder gives nothing else.
  const auto [reply, definition] = SplitAtRule(input);
  std::vector<Tool> tools;
  if (IsObject(definition)) tools = ReadTools({std::string(definition)}).value_or(tools);
  const auto start = static_cast<ReplyStart>(reply.size() % 5);
  const bool has_reasoning = reply.size() % 3 > 0;
  for (const CallFormat& calls : CallFormats()) {
    const ReplyFormat format = {&calls, has_reasoning ? calls.reasoning : nullptr};
    CheckParts(reply, MakeParser(format, start, tools, {.is_calls_or_text = reply.size() % 7 == 0}),
               has_reasoning);
  }
}

}  // namespace reprise
