#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/reply/bare_value.h"
#include "common/reply/cursor.h"
#include "common/reply/reply_format.h"
#include "common/reply/value_types.h"

namespace reprise {

// Reads a call's arguments in ArgumentStyle::kTags, and writes them as a JSON object.
//
// Nothing in a value is escaped, so its closing mark ends it only where another argument or the end
// of the call follows.
class TagReader {
 public:
  // Both must outlive the reader. `types` is null for a tool that was not offered.
  TagReader(const CallFormat& format, const ArgumentTypes* types)
      : format_(&format), types_(types) {}

  // It is done when the call's closing mark is next.
  Progress Step(Cursor& in, std::string& out);

 private:
  enum class State : uint8_t { kBetween, kKeyOpen, kKey, kValueOpen, kPadding, kValue };

  Progress ReadBetween(Cursor& in, std::string& out);
  Progress ReadKey(Cursor& in);
  Progress OpenValue(Cursor& in, std::string& out);
  Progress ReadValue(Cursor& in, std::string& out);
  // Passes over the end of the value, if that is next.
  Match SkipValueClose(Cursor& in) const;

  const CallFormat* format_;
  const ArgumentTypes* types_;
  State state_ = State::kBetween;
  bool is_first_ = true;
  std::string_view unread_mark_;
  std::string key_;
  std::optional<BareValue> value_;
};

}  // namespace reprise
