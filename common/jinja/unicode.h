// Characters of UTF-8 text, classed as Python classes them. Malformed bytes read as U+FFFD.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace reprise::jinja {

// The bytes of the first or last character. `text` must not be empty.
std::string_view FirstCharacter(std::string_view text);
std::string_view LastCharacter(std::string_view text);

char32_t Decode(std::string_view character);
std::string Encode(char32_t code);

int64_t CountCharacters(std::string_view text);

// Where character `index` starts, counting from the end if it is negative. Clamped to the text.
size_t ByteOffset(std::string_view text, int64_t index);

bool IsSpace(char32_t code);
bool IsLineBreak(char32_t code);
bool IsLetter(char32_t code);
bool IsDigit(char32_t code);
bool IsLower(char32_t code);
bool IsUpper(char32_t code);
bool IsPrintable(char32_t code);

enum class Case : uint8_t { kLower, kUpper, kTitle };
std::string EncodeInCase(char32_t code, Case target);

// Drop the characters at one end for which `drop(char32_t)` holds.
template <typename Predicate>
std::string_view DropLeading(std::string_view text, Predicate drop) {
  while (!text.empty() && drop(Decode(FirstCharacter(text)))) {
    text.remove_prefix(FirstCharacter(text).size());
  }
  return text;
}

template <typename Predicate>
std::string_view DropTrailing(std::string_view text, Predicate drop) {
  while (!text.empty() && drop(Decode(LastCharacter(text)))) {
    text.remove_suffix(LastCharacter(text).size());
  }
  return text;
}

// Calls `visit(std::string_view)` with the bytes of each character.
template <typename Visit>
void ForEachCharacter(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const std::string_view character = FirstCharacter(text);
    visit(character);
    text.remove_prefix(character.size());
  }
}

}  // namespace reprise::jinja
