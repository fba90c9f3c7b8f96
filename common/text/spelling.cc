#include "common/text/spelling.h"

#include <array>
#include <charconv>
#include <cstdint>

#include "absl/strings/str_replace.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

// A printable byte is spelled as itself, and the other 68, in order, from U+0100 up.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  for (char32_t byte = 0, next = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = is_printable ? byte : next++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<std::optional<char>, 256 + 68> bytes;
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = static_cast<char>(byte);
  return bytes;
}();

// Abseil's view is not the standard one on every distribution.
absl::string_view ViewOf(std::string_view text) { return {text.data(), text.size()}; }

}  // namespace

std::optional<std::string> SpelledBytes(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const auto [code_point, size] = CharacterAt(spelling, at);
    if (code_point >= kByteOfCharacter.size() || !kByteOfCharacter[code_point]) return std::nullopt;
    bytes += *kByteOfCharacter[code_point];
    at += size;
  }
  return bytes;
}

std::string SpellBytes(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) AppendCodePoint(kCharacterOfByte[byte], spelling);
  return spelling;
}

std::string MarkSpaces(std::string_view text) {
  return absl::StrReplaceAll(ViewOf(text), {{" ", ViewOf(kSpaceMark)}});
}

std::string UnmarkSpaces(std::string_view spelling) {
  return absl::StrReplaceAll(ViewOf(spelling), {{ViewOf(kSpaceMark), " "}});
}

std::optional<char> FallbackByte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return {};
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return static_cast<char>(byte);
}

}  // namespace reprise
