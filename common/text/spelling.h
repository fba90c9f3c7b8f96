// How a tokenizer.json writes the bytes that its tokens stand for.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reprise {

// A byte-level file has a printable character for each byte. The first gives nothing if `spelling`
// has any other character.
std::optional<std::string> SpelledBytes(std::string_view spelling);
std::string SpellBytes(std::string_view bytes);

// A file with byte fallback writes text as it is, but for this mark in place of a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";
std::string MarkSpaces(std::string_view text);
std::string UnmarkSpaces(std::string_view spelling);

// The byte that a token such as "<0x0A>" stands for, in a file with byte fallback.
std::optional<char> FallbackByte(std::string_view spelling);

}  // namespace reprise
