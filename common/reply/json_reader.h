#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/reply/cursor.h"

namespace reprise {

// What a JsonReader takes besides JSON. It always takes control characters within strings.
struct JsonDialect {
  bool python = false;  // True, False, None, and strings in single quotes.
  // If set, keys may be bare, and the text between two of these is a string with no escapes.
  std::string_view quote;
  int max_depth = kDefaultJsonDepth;
};

// Reads one value as it streams, which the JSON library cannot, and writes it as compact JSON. A
// client may run what the model wrote, so no number is rounded or respelt.
class JsonReader {
 public:
  explicit JsonReader(JsonDialect dialect = {}) : dialect_(dialect) {}

  // Appends to `out`, which is always the start of a valid value.
  Progress Step(Cursor& in, std::string& out);

  // How many arrays and objects are open.
  int depth() const { return static_cast<int>(closers_.size()); }

  // What would make a whole value of all that it has written.
  std::string Ending() const;

 private:
  enum class State : uint8_t { kValue, kKey, kColon, kAfterItem, kString, kWord, kBareKey };

  Progress OpenItem(Cursor& in, std::string& out);
  Progress OpenString(std::string_view quote, std::string& out);
  Progress ReadString(Cursor& in, std::string& out);
  Progress ReadEscape(Cursor& in, std::string& out) const;
  Progress ReadWord(Cursor& in, std::string& out);
  Progress ReadBareKey(Cursor& in, std::string& out);
  Progress Close(Cursor& in, std::string& out);
  Progress EndValue();
  void BeginItem(std::string& out);

  JsonDialect dialect_;
  State state_ = State::kValue;
  std::string closers_;     // The innermost is last.
  std::string word_;        // A number, a word or a bare key, so far.
  std::string_view quote_;  // What ends the string.
  bool is_key_ = false;
  bool is_first_ = false;    // Nothing has followed the opening bracket.
  bool owes_comma_ = false;  // It is written with the next item, so that Ending only adds.
};

// Appends `text` as it stands within a JSON string. It may be part of a character.
void AppendEscaped(std::string_view text, std::string& out);

// If `text` is the start of a JSON value, that value with all that is open closed. A member that
// has no value yet is null.
std::optional<std::string> FinishedJson(std::string_view text);

}  // namespace reprise
