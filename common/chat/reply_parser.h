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

  // These are for a caller that may cut the answer, which is all that follows the reasoning.

  // What a reply that begins with `start` begins with. Call it before any is fed.
  enum class Opening : uint8_t { kReasoning, kAnswer, kUnknown };
  Opening OpeningOf(std::string_view start) const;
  // Takes all of the reply for its answer. Call it before any is fed.
  void RuleOutReasoning();
  // As Feed, but returns what `piece` adds to the answer, for the caller to Feed.
  std::string FeedReasoning(std::string_view piece, ReplyParts& parts);
  // Whether reasoning is open, or may yet open.
  bool is_reasoning() const { return state_ <= State::kReasoning; }
  bool has_closed_reasoning() const { return has_closed_reasoning_; }

  int calls_made() const { return calls_made_; }

  // Whether `token` is one of the marks looked for, and so must be fed even if flagged `special`.
  bool IsMark(std::string_view token) const;

 private:
  enum class State : uint8_t {
    kBeforeReasoning,  // Reasoning opens at the very start or not at all.
    kReasoning,
    kAfterReasoning,  // In the white space before the answer. Later states are within it.
    kBeforeBareCall,  // Llama's calls start the answer, or follow each other.
    kBeforeMarkedCall,
    kCall,
    kPlainText,
  };

  // Each handles one state, and returns false if it needs more of the reply to leave it.
  bool Step(ReplyParts& parts);
  bool OpenReasoning();
  bool ReadReasoning(ReplyParts& parts);
  bool OpenAnswer();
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
  bool has_closed_reasoning_ = false;
  int calls_made_ = 0;
  std::string unread_;
  // White space that came before `unread_`. What follows decides whether it is kept.
  std::string held_space_;
  bool follows_mark_ = false;  // Nothing but white space has come since reasoning or a call.
  bool has_text_ = false;
};

}  // namespace reprise
