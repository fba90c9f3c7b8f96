#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace reprise {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// The length of the longest prefix of `bytes` that is whole, valid UTF-8.
size_t ValidUtf8Prefix(std::string_view bytes);

// Appends `bytes` to `text`, with U+FFFD for each maximal ill-formed part. Returns the end of
// `bytes` that was left out because more bytes could still make it a character.
std::string_view AppendRepairedUtf8(std::string_view bytes, std::string& text);

// `bytes` as valid UTF-8, such as one token's for a list of log-probabilities.
std::string RepairUtf8(std::string_view bytes);

void AppendCodePoint(char32_t code_point, std::string& text);

inline bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

inline size_t CountCodePoints(std::string_view text) {
  return text.size() - std::ranges::count_if(text, IsContinuationByte);
}

struct Utf8Character {
  char32_t code_point;
  size_t size;
};

// The character that starts at byte `at` of valid UTF-8.
inline Utf8Character CharacterAt(std::string_view text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code_point = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) code_point = code_point << 6 | (text[at + i] & 0x3F);
  return {code_point, size};
}

// The character that ends just before byte `end` of valid UTF-8.
inline Utf8Character CharacterBefore(std::string_view text, size_t end) {
  size_t at = end - 1;
  while (IsContinuationByte(text[at])) --at;
  return CharacterAt(text, at);
}

}  // namespace reprise
