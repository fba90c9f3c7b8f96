#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/sha256.h"
#include "common/reply/call_reader.h"
#include "common/reply/cursor.h"
#include "common/reply/prose.h"
#include "common/reply/reply_format.h"
#include "common/reply/tool.h"

namespace reprise {

// As ToolCallDelta in inference.proto.
struct CallPiece {
  int index = 0;
  std::string id;
  std::string name;
  std::string arguments;

  bool operator==(const CallPiece&) const = default;
};

struct AnswerParts {
  std::string text;
  std::vector<CallPiece> calls;  // One for each call that they add to.

  bool operator==(const AnswerParts&) const = default;
};

// A call is given once it is whole, or once its arguments have this many bytes. What has been given
// cannot be taken back, so only a shorter call can still turn out to be text.
inline constexpr size_t kBytesBeforeACallStreams = 64;

// Sorts an answer, which is all that follows the reasoning, into text and tool calls as it streams.
// It goes a byte at a time, so it cannot matter how the answer is cut into pieces, and it takes
// linear time.
//
// A short call that is malformed or cut short is given as text. A long one keeps the arguments
// that it has, which are then not a whole JSON object, and what follows is text. Not thread-safe.
class AnswerParser {
 public:
  struct Options {
    std::string_view prompt;  // It and `earlier_calls` decide the calls' ids.
    int earlier_calls = 0;    // In the conversation.
    // The answer is either calls or text, in which no mark means anything.
    bool is_calls_or_text = false;
  };

  // Gives everything as text, unchanged.
  AnswerParser() = default;
  // `format` must outlive the parser.
  AnswerParser(const CallFormat& format, std::span<const Tool> tools, const Options& options);

  // Both add to `parts`. Whole characters in give whole characters out.
  void Feed(std::string_view piece, AnswerParts& parts);
  void Finish(AnswerParts& parts);

  int whole_calls() const { return whole_calls_; }

  // Whether `token` is part of a mark, and so must be fed even if it is flagged `special`.
  bool IsMark(std::string_view token) const;

 private:
  enum class State : uint8_t {
    kText,  // In which calls may begin.
    kPlainText,
    kListOpen,
    kCall,
    kAfterCall,
    kListClose,
  };

  void Read(bool is_last, AnswerParts& parts);
  // These return whether to take another step.
  bool ReadText(Cursor& in, AnswerParts& parts);
  bool ReadCalls(Cursor& in, AnswerParts& parts);

  // kDone means that the calls are over, and kFailed that `taken_` is text.
  Progress StepInCalls(Cursor& in, AnswerParts& parts);
  Progress ReadCall(Cursor& in, AnswerParts& parts);
  Progress ReadAfterCall(Cursor& in);
  Progress BeginCall();
  void GiveArguments(AnswerParts& parts);
  std::string NextCallId() const;

  const CallFormat* format_ = nullptr;
  std::shared_ptr<const OfferedTools> tools_;
  Sha256Digest prompt_hash_{};
  int earlier_calls_ = 0;
  bool must_calls_lead_ = false;

  State state_ = State::kPlainText;
  std::string unread_;
  std::string taken_;  // Read since the last text or call that was given.
  std::string_view unread_mark_;
  Prose text_;
  std::optional<CallReader> call_;
  size_t given_bytes_ = 0;  // Of its arguments.
  int begun_calls_ = 0;
  int whole_calls_ = 0;
};

}  // namespace reprise
