// How models mark the parts of their replies, as data. The parser and the grammar are both made
// from it, so a new format is a row in reply_format.cc.
//
// A mark is written as the model writes it. The parser takes any white space, or none, around each
// of its words, and the grammar lets the model leave out its line breaks.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace reprise {

// Reasoning comes first in a reply, or not at all.
struct ReasoningFormat {
  std::string_view open;
  std::string_view close;

  // With these, a reply is a series of messages that each end with `close`, and have a header that
  // says whether they are reasoning, text or a call.
  std::string_view next_message;
  std::string_view text_open;
  std::string_view header_close;

  bool has_headers() const { return !header_close.empty(); }
};

enum class ArgumentStyle : uint8_t {
  kJsonWithName,  // One object has the name and the arguments: {"name": "f", "arguments": {...}}
  kJson,          // An object, which may have strings between `quote`s, and then has bare keys.
  kTags,          // See TagMarks.
};

// Each argument is: key_open KEY key_close value_open padding VALUE padding value_close. A string
// is written as it is, and any other value as JSON.
struct TagMarks {
  std::string_view key_open;
  std::string_view key_close;
  std::string_view value_open;
  std::string_view string_open;  // If set, it stands for `value_open` before a string.
  std::string_view padding;
  std::string_view value_close;
  bool has_python_words = false;  // True, False and None.
};

// What a template demands of the ids of calls.
enum class IdStyle : uint8_t {
  kAny,
  kNineCharacters,
  kNumbered,  // functions.NAME:N, where N counts the conversation's calls.
};

// Calls are: list_open CALL (separator CALL)... list_close
// A CALL is: call_open NAME [id_open ID] arguments_open ARGUMENTS call_close
// With no opening mark, calls must begin the answer, and name a tool that was offered.
struct CallFormat {
  std::string_view name;  // For --reply-format.
  std::string_view list_open;
  std::string_view call_open;
  std::string_view id_open;
  std::string_view arguments_open;
  ArgumentStyle arguments = ArgumentStyle::kJson;
  std::string_view arguments_key = "arguments";  // For kJsonWithName.
  std::string_view quote;
  TagMarks tags;
  std::string_view call_close;
  std::string_view separator;
  std::string_view list_close;

  std::string_view preamble;  // A special token that may come before calls, and means nothing.
  IdStyle ids = IdStyle::kAny;
  const ReasoningFormat* reasoning = nullptr;  // What its models use, if they think.
  // A prompt with this text, less its white space, is for a model that writes calls in this format.
  std::string_view instruction;

  // The first word of the calls. Empty if nothing marks them.
  std::string_view trigger() const;
};

struct ReplyFormat {
  const CallFormat* calls = nullptr;           // Null if it is not known.
  const ReasoningFormat* reasoning = nullptr;  // Null if the model does not think.

  bool has_headers() const { return reasoning != nullptr && reasoning->has_headers(); }
};

// In the order in which to try them on a template.
std::span<const CallFormat> CallFormats();

// The one whose marks the source of a chat template has, if any.
const ReasoningFormat* ReasoningFormatIn(std::string_view source);

// For --reply-format. The name "none" gives neither calls nor reasoning.
StatusOr<ReplyFormat> ReplyFormatNamed(std::string_view name);

// Where a prompt leaves the model.
enum class ReplyStart : uint8_t {
  kFresh,
  kReasoningOpened,
  kInReasoning,  // Some of it is in the prompt.
  kReasoningClosed,
  kInAnswer,
};

// The id of a conversation's call number `number`. `hash` is 24 hex digits that tell it apart.
std::string CallId(IdStyle style, std::string_view tool, int number, std::string_view hash);

}  // namespace reprise
