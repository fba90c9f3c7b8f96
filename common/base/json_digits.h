// JSON whose numbers pass through unharmed. ParseJson makes a double of whatever is no 64-bit
// integer, which turns a 20-digit serial number into another. Here such a number stays a numeral: a
// value that holds the number's text, and for which `is_number()` is false.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/status.h"

namespace reprise {

// Which of the numbers that are no 64-bit integers stay numerals.
enum class KeepDigits : uint8_t {
  // Integers, and numbers that would be printed with another value. `1e2` and `0.10` are doubles.
  kWhereLost,
  kAlways,
};

// As ParseJson, but numbers may reach 1e4932.
StatusOr<Json> ParseJsonKeepingDigits(std::string_view text, KeepDigits keep,
                                      int max_depth = kDefaultJsonDepth,
                                      size_t max_values = SIZE_MAX);

// As DumpJson, which cannot write a numeral. With `ascii_only`, other characters are escaped.
std::string DumpJsonWithDigits(const Json& value, bool ascii_only = false);

// The text of `value`, if it is a numeral.
std::optional<std::string_view> NumeralOf(const Json& value);

// The double nearest to a numeral's text, which is infinite if the number is too large.
double NearestDouble(std::string_view numeral);

// Turns each numeral within `value` into the nearest double, if there is a finite one.
void RoundNumerals(Json& value);

// The fewest digits that give `number` back, as Python prints them.
std::string DoubleText(double number);
void AppendDoubleText(double number, std::string& text);

}  // namespace reprise
