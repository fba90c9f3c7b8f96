// Python's string algorithms, for filters and methods alike. Every byte of a result has the origin
// of the byte that it was made from. A negative `limit` is no limit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "common/jinja/text.h"
#include "common/jinja/unicode.h"
#include "common/jinja/value.h"

namespace reprise::jinja {

enum class Side : uint8_t { kLeft, kRight, kBoth };

// The byte offset of the occurrence nearest to `side`, or npos.
size_t Find(std::string_view text, std::string_view part, Side side = Side::kLeft);

// `characters` is a string, or None for white space.
Text Strip(const Text& text, const Value& characters, Side side);

// Cuts at most `limit` times, starting from `side`. `separator` is a string, or None for runs of
// white space.
List Split(const Text& text, const Value& separator, int64_t limit, Side side);
List SplitLines(const Text& text, bool keep_ends);
List Characters(const Text& text);

// Items are printed as by Python's str().
Text Join(const List& items, const Text& separator);
Text Replace(const Text& text, const Text& from, const Text& to, int64_t limit);

Text Lower(const Text& text);
Text Upper(const Text& text);
Text Capitalize(const Text& text);
// Gives `initial` case to each character that follows one for which `ends_word` holds.
Text CapitalizeWords(const Text& text, Case initial, bool (*ends_word)(char32_t));

// Whether there is a letter of that case and none of the other.
bool IsAllLower(const Text& text);
bool IsAllUpper(const Text& text);

// The number that `digits` spells, if it is nothing but digits.
std::optional<size_t> ReadIndex(std::string_view digits);

// Escapes for HTML, unless `text` is markup already. Returns markup.
Text EscapeMarkup(const Text& text);

}  // namespace reprise::jinja
