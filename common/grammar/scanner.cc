#include "common/grammar/scanner.h"

#include <algorithm>
#include <charconv>

#include "common/text/utf8.h"

namespace reprise::grammar {

Scanner::Scanner(std::string_view text, size_t max_bytes) {
  if (text.size() > max_bytes) {
    status_ = InvalidArgument("has {} bytes, and the limit is {}", text.size(), max_bytes);
  } else if (ValidUtf8Prefix(text) < text.size()) {
    status_ = InvalidArgument("is not UTF-8");
  } else {
    text_ = text;
  }
}

bool Scanner::Take(std::string_view prefix) {
  if (!Sees(prefix)) return false;
  Skip(prefix.size());
  return true;
}

void Scanner::Expect(std::string_view prefix) {
  if (!Take(prefix)) Fail(fmt::format("lacks '{}'", prefix));
}

char32_t Scanner::TakeCharacter() {
  if (done()) {
    Fail("ends too soon");
    return 0;
  }
  const Utf8Character character = CharacterAt(text_, at_);
  Skip(character.size);
  return character.code_point;
}

char32_t Scanner::TakeHex(int digits) {
  const std::string_view hex = rest().substr(0, digits);
  uint32_t value = 0;
  const char* const end = std::from_chars(hex.data(), hex.data() + hex.size(), value, 16).ptr;
  if (end - hex.data() != digits || value > kLastCharacter) {
    Fail(fmt::format("lacks a character's {} hexadecimal digits", digits));
    return 0;
  }
  Skip(digits);
  return value;
}

std::optional<int> Scanner::TakeCount() {
  const std::string_view digits = rest().substr(0, rest().find_first_not_of("0123456789"));
  if (digits.empty()) return std::nullopt;
  int count = kMaxRepeats + 1;  // It stays so if the digits overflow.
  std::from_chars(digits.data(), digits.data() + digits.size(), count);
  Skip(digits.size());
  if (count > kMaxRepeats) Fail(fmt::format("has a number above {}", kMaxRepeats));
  return count;
}

std::optional<Part> Scanner::TakeRepeat(Grammar& grammar, Part part, bool spaces) {
  if (Take("*")) return grammar.Repeat(part, 0);
  if (Take("+")) return grammar.Repeat(part, 1);
  if (Take("?")) return grammar.Optional(part);
  if (!Sees("{")) return std::nullopt;
  const std::string_view counts = rest().substr(0, rest().find_first_not_of("0123456789, ", 1));
  if (counts.find_first_of("0123456789") == std::string_view::npos) return std::nullopt;
  const auto take_count = [&] {
    while (spaces && Take(" ")) continue;
    const std::optional<int> count = TakeCount();
    while (spaces && Take(" ")) continue;
    return count;
  };
  Skip(1);
  const int least = take_count().value_or(0);
  const int most = Take(",") ? take_count().value_or(kUnbounded) : least;
  if (Sees(" ")) Fail("has a space among the counts of a repeat");
  Expect("}");
  if (most != kUnbounded && most < least) Fail("has counts in the wrong order");
  return grammar.Repeat(part, least, most);
}

void Scanner::Fail(std::string_view what) {
  if (!status_.ok()) return;
  const std::string_view before = text_.substr(0, at_);
  const size_t column = CountCodePoints(before.substr(before.rfind('\n') + 1)) + 1;
  status_ = text_.find('\n') == std::string_view::npos
                ? InvalidArgument("{}, at character {}", what, column)
                : InvalidArgument("{}, at line {}, column {}", what,
                                  std::ranges::count(before, '\n') + 1, column);
  at_ = text_.size();
}

}  // namespace reprise::grammar
