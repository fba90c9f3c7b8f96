// Values as text. An escape sequence has the origin of the character that it stands for.
#pragma once

#include <optional>

#include "common/jinja/text.h"
#include "common/jinja/value.h"

namespace reprise::jinja {

// Python's str() and repr().
Text ToText(const Value& value);
Text ToRepr(const Value& value);

struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<Text> indent;  // Without one, everything is on one line.
  Text item_separator = Text::Borrow(", ");
  Text key_separator = Text::Borrow(": ");
};

// Python's json.dumps().
Text ToJson(const Value& value, const JsonStyle& style);

}  // namespace reprise::jinja
