#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/sha256.h"
#include "common/chat/call_reader.h"
#include "common/chat/chat_request.h"
#include "common/chat/reply_format.h"

namespace reprise {

struct ReplyParts {
  std::string text;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;

  bool operator==(const ReplyParts&) const = default;
};

// Sorts a reply into reasoning, text and tool calls as it streams, in linear time. What the parts
// add up to does not depend on how the reply is cut into pieces. A call is given whole, as soon as
// it closes; one that is malformed or cut short is given as text. White space next to reasoning or
// to a call is dropped, since the template puts it back. Not thread-safe.
class ReplyParser {
 public:
  // Gives everything as text, unchanged.
  ReplyParser() = default;
  // Calls are looked for only if there are `tools`, which are as in ChatRequest. The `prompt` may
  // have opened the reasoning, and it decides the calls' ids.
  ReplyParser(ReplyFormat format, const std::vector<std::string>& tools, std::string_view prompt);

  // Both append to `parts`. Whole characters in give whole characters out.
  void Feed(std::string_view piece, ReplyParts& parts);
  void Finish(ReplyParts& parts);

  int calls_made() const { return calls_made_; }

  // Whether `token` is one of the marks looked for, and so must be fed even if flagged `special`.
  bool IsMark(std::string_view token) const;

 private:
  enum class State : uint8_t {
    kBeforeReasoning,  // Reasoning opens at the very start or not at all.
    kReasoning,
    kBeforeBareCall,  // Likewise Llama's calls, which may also follow each other.
    kBeforeMarkedCall,
    kCall,
    kPlainText,
  };

  // Each handles one state, and returns false if it needs more of the reply to leave it.
  bool Step(ReplyParts& parts);
  bool OpenReasoning();
  bool ReadReasoning(ReplyParts& parts);
  bool OpenBareCall();
  bool OpenMarkedCall(ReplyParts& parts);
  bool ReadCall(ReplyParts& parts);

  State StateAfterReasoning() const;
  void HoldLeadingSpace();
  void Pass(size_t size, std::string& out);
  bool PassUpTo(std::string_view mark, std::string& out);
  std::string NextCallId(const ToolCall& call);

  ReplyFormat format_;
  std::optional<CallReader> reader_;  // Absent without tools.
  CallScanner scanner_{format_.calls};
  Sha256Digest prompt_hash_{};

  State state_ = State::kPlainText;
  bool is_finished_ = false;
  int calls_made_ = 0;
  std::string unread_;
  // White space that came before `unread_`. What follows decides whether it is kept.
  std::string held_space_;
  bool follows_mark_ = false;  // Nothing but white space has come since reasoning or a call.
  bool has_text_ = false;
};

}  // namespace reprise
