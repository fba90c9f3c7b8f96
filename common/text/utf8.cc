#include "common/text/utf8.h"

#include <cstdint>
#include <cstring>

namespace reprise {
namespace {

// How much of the character at the front of some bytes is well formed.
struct Utf8Lead {
  size_t valid;  // 0 if the first byte can start no character.
  size_t needed;
};

Utf8Lead InspectLead(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {0, 1};
  const size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned char low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned char high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  size_t valid = 1;
  for (; valid < needed && valid < bytes.size(); ++valid, low = 0x80, high = 0xBF) {
    const auto byte = static_cast<unsigned char>(bytes[valid]);
    if (byte < low || byte > high) break;
  }
  return {valid, needed};
}

bool StartsWithEightAscii(std::string_view bytes) {
  uint64_t word = 0;
  if (bytes.size() < sizeof word) return false;
  std::memcpy(&word, bytes.data(), sizeof word);
  return (word & 0x8080808080808080) == 0;
}

}  // namespace

size_t ValidUtf8Prefix(std::string_view bytes) {
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Utf8Lead lead = StartsWithEightAscii(rest) ? Utf8Lead{8, 8} : InspectLead(rest);
    if (lead.valid < lead.needed) break;
    rest.remove_prefix(lead.valid);
  }
  return bytes.size() - rest.size();
}

std::string_view AppendRepairedUtf8(std::string_view bytes, std::string& text) {
  while (true) {
    const size_t whole = ValidUtf8Prefix(bytes);
    text += bytes.substr(0, whole);
    bytes.remove_prefix(whole);
    if (bytes.empty()) return bytes;
    const size_t valid = InspectLead(bytes).valid;
    if (valid == bytes.size()) return bytes;
    text += kReplacementCharacter;
    bytes.remove_prefix(valid == 0 ? 1 : valid);
  }
}

std::string RepairUtf8(std::string_view bytes) {
  std::string text;
  if (!AppendRepairedUtf8(bytes, text).empty()) text += kReplacementCharacter;
  return text;
}

void AppendCodePoint(char32_t code_point, std::string& text) {
  constexpr unsigned char kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
  int trailing = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  text += static_cast<char>(kLeads[trailing] | code_point >> (6 * trailing));
  while (trailing-- > 0) text += static_cast<char>(0x80 | (code_point >> (6 * trailing) & 0x3F));
}

}  // namespace reprise
