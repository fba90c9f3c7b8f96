#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/reply/cursor.h"
#include "common/reply/prose.h"
#include "common/reply/reply_format.h"

namespace reprise {

// Parts a reply's reasoning from its answer as it streams, a byte at a time and in linear time. The
// marks, and the white space next to them, go to neither. Where messages have headers, those are
// dropped too, except that a call's is respelt as its CallFormat has it. Not thread-safe.
class ReasoningSplitter {
 public:
  // Takes all of a reply for its answer.
  ReasoningSplitter() = default;
  // `format.calls` is null if calls are not looked for. With `keeps_space`, the white space after
  // reasoning belongs to the answer.
  ReasoningSplitter(ReplyFormat format, ReplyStart start, bool keeps_space = false);

  // Both append to `reasoning`, and return more of the answer. Whole characters in give whole
  // characters out.
  std::string Feed(std::string_view piece, std::string& reasoning);
  std::string Finish(std::string& reasoning);

  // Whether a reply that begins with `start` opens reasoning. Call it before any is fed.
  Match OpensReasoning(std::string_view start) const;
  // Takes none of the reply for reasoning, unless the prompt or a header says that it is. Call it
  // before any is fed.
  void RuleOutReasoning();

  bool is_in_reasoning() const { return state_ == State::kReasoning; }
  // Whether no reasoning is open, or may be about to open.
  bool is_in_answer() const { return state_ >= State::kBeforeAnswer; }
  bool has_closed_reasoning() const { return has_closed_reasoning_; }
  // Empty if the model does not think.
  std::string_view closing_mark() const;

  // Whether `token` is part of a mark, and so must be fed even if it is flagged `special`.
  bool IsMark(std::string_view token) const;

 private:
  enum class State : uint8_t {
    kStart,
    kHeader,
    kReasoning,
    kBeforeAnswer,  // In the white space after reasoning.
    kAnswer,
  };

  std::string Read(bool is_last, std::string& reasoning);
  // These return whether to take another step.
  bool Step(Cursor& in, std::string& reasoning);
  bool ReadStart(Cursor& in);
  bool ReadHeader(Cursor& in);
  bool ReadReasoning(Cursor& in, std::string& reasoning);
  bool ReadAnswer(Cursor& in);

  void BeginMessage(std::string_view header);

  ReplyFormat format_;
  State state_ = State::kAnswer;
  bool has_closed_reasoning_ = false;
  bool follows_reasoning_ = false;  // The prompt ends with the closing mark.
  bool keeps_space_ = false;
  bool has_answered_ = false;
  std::string unread_;
  std::string held_;    // The white space that starts the reply, or a header.
  std::string answer_;  // Not yet returned.
  Prose reasoning_;
};

}  // namespace reprise
