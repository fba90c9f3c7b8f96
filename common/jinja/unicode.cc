#include "common/jinja/unicode.h"

#include <utf8proc.h>

#include "common/jinja/sandbox.h"
#include "common/text/utf8.h"

namespace reprise::jinja {
namespace {

constexpr char32_t kSharpS = 0xDF;

utf8proc_category_t CategoryOf(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

}  // namespace

std::string_view FirstCharacter(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && IsContinuationByte(text[end])) ++end;
  return text.substr(0, end);
}

std::string_view LastCharacter(std::string_view text) {
  size_t begin = text.size() - 1;
  while (begin > 0 && IsContinuationByte(text[begin])) --begin;
  return text.substr(begin);
}

char32_t Decode(std::string_view character) {
  if (static_cast<uint8_t>(character[0]) < 0x80) return character[0];
  const bool is_valid = ValidUtf8Prefix(character) > 0;
  return reprise::CharacterAt(is_valid ? character : kReplacementCharacter, 0).code_point;
}

std::string Encode(char32_t code) {
  std::string character;
  AppendCodePoint(code, character);
  return character;
}

int64_t CountCharacters(std::string_view text) {
  Sandbox::SpendBytes(text.size());
  return CountCodePoints(text);
}

size_t ByteOffset(std::string_view text, int64_t index) {
  const bool from_end = index < 0;
  std::string_view rest = text;
  for (; index > 0 && !rest.empty(); --index) rest.remove_prefix(FirstCharacter(rest).size());
  for (; index < 0 && !rest.empty(); ++index) rest.remove_suffix(LastCharacter(rest).size());
  Sandbox::SpendBytes(text.size() - rest.size());
  return from_end ? rest.size() : text.size() - rest.size();
}

bool IsLineBreak(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool IsSpace(char32_t code) {
  return code == '\t' || code == 0x1F || IsLineBreak(code) ||
         CategoryOf(code) == UTF8PROC_CATEGORY_ZS;
}

bool IsLetter(char32_t code) {
  return CategoryOf(code) >= UTF8PROC_CATEGORY_LU && CategoryOf(code) <= UTF8PROC_CATEGORY_LO;
}

bool IsDigit(char32_t code) { return CategoryOf(code) == UTF8PROC_CATEGORY_ND; }
bool IsLower(char32_t code) { return CategoryOf(code) == UTF8PROC_CATEGORY_LL; }
bool IsUpper(char32_t code) { return CategoryOf(code) == UTF8PROC_CATEGORY_LU; }

bool IsPrintable(char32_t code) {
  // The separators and the control categories are the last in the enumeration.
  const utf8proc_category_t category = CategoryOf(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string EncodeInCase(char32_t code, Case target) {
  const auto signed_code = static_cast<utf8proc_int32_t>(code);
  if (target == Case::kLower) return Encode(utf8proc_tolower(signed_code));
  if (code == kSharpS) return target == Case::kUpper ? "SS" : "Ss";
  return Encode(target == Case::kUpper ? utf8proc_toupper(signed_code)
                                       : utf8proc_totitle(signed_code));
}

}  // namespace reprise::jinja
