#include "common/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/jinja/error.h"
#include "common/jinja/unicode.h"

namespace reprise::jinja {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

// Every line ends in \n, but for the last.
std::string NormalizeNewlines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) continue;
    text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool Consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool IsNameCharacter(char32_t code) { return code == '_' || IsLetter(code) || IsDigit(code); }

// Reads a code point of `fewest` to `most` digits.
std::string ConsumeCodePoint(std::string_view& text, int base, size_t fewest, size_t most) {
  uint32_t code = 0;
  const std::string_view field = text.substr(0, most);
  const size_t digits =
      std::from_chars(field.data(), field.data() + field.size(), code, base).ptr - field.data();
  if (digits < fewest || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
    Fail("a string has a bad escape sequence");
  }
  text.remove_prefix(digits);
  return Encode(code);
}

// Reads what follows a backslash, which is not nothing.
std::string ConsumeEscape(std::string_view& text) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  if (const size_t at = kLetters.find(text[0]); at != kAbsent) {
    text.remove_prefix(1);
    return {kMeanings[at]};
  }
  if (Consume(text, "\n")) return "";
  if (Consume(text, "x")) return ConsumeCodePoint(text, 16, 2, 2);
  if (Consume(text, "u")) return ConsumeCodePoint(text, 16, 4, 4);
  if (Consume(text, "U")) return ConsumeCodePoint(text, 16, 8, 8);
  if (text[0] >= '0' && text[0] <= '7') return ConsumeCodePoint(text, 8, 1, 3);
  if (text[0] == 'N') Fail("named characters in strings are not supported");
  return "\\";
}

// Reads digits, which single underscores may separate. Says whether there were any.
bool ConsumeDigits(std::string_view& text) {
  const auto is_digit_at = [&](size_t i) {
    return i < text.size() && absl::ascii_isdigit(text[i]);
  };
  if (!is_digit_at(0)) return false;
  while (is_digit_at(0) || (text.starts_with('_') && is_digit_at(1))) text.remove_prefix(1);
  return true;
}

// Reads a float's fraction and exponent. Says whether there was either.
bool ConsumeFloatTail(std::string_view& text) {
  const size_t size = text.size();
  std::string_view ahead = text;
  if (Consume(ahead, ".") && ConsumeDigits(ahead)) text = ahead;
  ahead = text;
  if (Consume(ahead, "e") || Consume(ahead, "E")) {
    if (!Consume(ahead, "-")) Consume(ahead, "+");
    if (ConsumeDigits(ahead)) text = ahead;
  }
  return text.size() < size;
}

// Reads the end of a tag, which is `close` after an optional sign, and the white space it trims.
bool ConsumeTagEnd(std::string_view& text, std::string_view close) {
  const bool is_block = close != "}}";
  std::string_view ahead = text;
  const bool strips = Consume(ahead, "-");
  const bool keeps = !strips && is_block && Consume(ahead, "+");
  if (!Consume(ahead, close)) return false;
  if (strips) ahead = DropLeading(ahead, IsSpace);
  if (is_block && !keeps) Consume(ahead, "\n");
  text = ahead;
  return true;
}

// If `text` starts with a block tag that holds only `name`, returns it from that tag's end on.
std::optional<std::string_view> MatchBareTag(std::string_view text, std::string_view name) {
  if (!Consume(text, "{%")) return std::nullopt;
  if (!Consume(text, "-")) Consume(text, "+");
  text = DropLeading(text, IsSpace);
  if (!Consume(text, name)) return std::nullopt;
  text = DropLeading(text, IsSpace);
  std::string_view beyond = text;
  return ConsumeTagEnd(beyond, "%}") ? std::optional(text) : std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(NormalizeNewlines(source)), rest_(source_) {}

  std::vector<Token> Run() && {
    try {
      while (!rest_.empty()) {
        LexData(FindTag());
        if (!rest_.empty()) LexTag();
      }
    } catch (Error& error) {
      error.line = line_;
      throw;
    }
    UpdateLine();
    Emit(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  size_t offset() const { return source_.size() - rest_.size(); }

  void UpdateLine() {
    for (; counted_ < offset(); ++counted_) line_ += source_[counted_] == '\n';
  }

  void Emit(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  size_t FindTag() const {
    for (size_t at = 0; at + 1 < rest_.size(); ++at) {
      if (rest_[at] == '{' && std::string_view("{%#").find(rest_[at + 1]) != kAbsent) return at;
    }
    return rest_.size();
  }

  // Emits the next `size` bytes, less the white space that the tag after them strips.
  void LexData(size_t size) {
    UpdateLine();
    std::string_view data = rest_.substr(0, size);
    const bool starts_line = offset() == 0 || source_[offset() - 1] == '\n';
    rest_.remove_prefix(size);
    const char sign = rest_.size() > 2 ? rest_[2] : ' ';
    if (sign == '-') {
      data = DropTrailing(data, IsSpace);
    } else if (!rest_.empty() && rest_[1] != '{' && sign != '+') {
      const std::string_view unindented =
          DropTrailing(data, [](char32_t code) { return code != '\n' && IsSpace(code); });
      if (unindented.empty() ? starts_line : unindented.ends_with('\n')) data = unindented;
    }
    if (!data.empty()) Emit(Token::Kind::kData, data);
  }

  void LexTag() {
    UpdateLine();
    if (const std::optional<std::string_view> tag_end = MatchBareTag(rest_, "raw")) {
      return LexRaw(*tag_end);
    }
    const std::string_view open = rest_.substr(0, 2);
    rest_.remove_prefix(open.size());
    if (!Consume(rest_, "-")) Consume(rest_, "+");
    if (open == "{#") return SkipComment();
    Emit(Token::Kind::kSymbol, open);
    LexCode(open == "{{" ? "}}" : "%}");
  }

  void LexRaw(std::string_view tag_end) {
    // Alone among blocks, this one keeps the newline after it.
    rest_ = tag_end;
    if (!Consume(rest_, "%}")) ConsumeTagEnd(rest_, "%}");
    for (size_t at = rest_.find("{%"); at != kAbsent; at = rest_.find("{%", at + 1)) {
      if (const std::optional<std::string_view> end = MatchBareTag(rest_.substr(at), "endraw")) {
        LexData(at);
        rest_ = *end;
        ConsumeTagEnd(rest_, "%}");
        return;
      }
    }
    Fail("'raw' has no 'endraw'");
  }

  void SkipComment() {
    while (!ConsumeTagEnd(rest_, "#}")) {
      if (rest_.empty()) Fail("a comment is not closed");
      rest_.remove_prefix(1);
    }
  }

  void LexCode(std::string_view close) {
    int open_braces = 0;  // The }} of nested dicts does not end the tag.
    while (true) {
      rest_ = DropLeading(rest_, IsSpace);
      UpdateLine();
      if (rest_.empty()) Fail("expected '{}', not the end of the template", close);
      if (open_braces <= 0 && ConsumeTagEnd(rest_, close)) return Emit(Token::Kind::kSymbol, close);
      open_braces += (rest_[0] == '{') - (rest_[0] == '}');
      if (rest_[0] == '"' || rest_[0] == '\'') {
        LexString();
      } else if (absl::ascii_isdigit(rest_[0])) {
        LexNumber();
      } else {
        LexNameOrSymbol();
      }
    }
  }

  void LexString() {
    const std::string_view quote = rest_.substr(0, 1);
    rest_.remove_prefix(1);
    std::string text;
    while (!Consume(rest_, quote)) {
      if (rest_.size() < 2) Fail("a string is not closed");
      if (Consume(rest_, "\\")) {
        text += ConsumeEscape(rest_);
      } else {
        text += rest_[0];
        rest_.remove_prefix(1);
      }
    }
    Emit(Token::Kind::kString, text);
  }

  void LexNumber() {
    const size_t begin = offset();
    ConsumeDigits(rest_);
    // In `items.0.1`, the two numbers are subscripts.
    const bool is_float = source_[begin - 1] != '.' && ConsumeFloatTail(rest_);
    std::string digits = source_.substr(begin, offset() - begin);
    std::erase(digits, '_');
    Emit(is_float ? Token::Kind::kFloat : Token::Kind::kInteger, digits);
  }

  void LexNameOrSymbol() {
    const std::string_view start = rest_;
    rest_ = DropLeading(rest_, IsNameCharacter);
    if (rest_.size() < start.size()) {
      return Emit(Token::Kind::kName, start.substr(0, start.size() - rest_.size()));
    }
    for (const std::string_view symbol : {"**", "//", "==", "!=", "<=", ">="}) {
      if (Consume(rest_, symbol)) return Emit(Token::Kind::kSymbol, symbol);
    }
    if (std::string_view("+-*/%~()[]{}<>=.,:|").find(rest_[0]) == kAbsent) {
      Fail("unexpected character '{}'", FirstCharacter(rest_));
    }
    Emit(Token::Kind::kSymbol, rest_.substr(0, 1));
    rest_.remove_prefix(1);
  }

  const std::string source_;
  std::string_view rest_;
  size_t counted_ = 0;  // `line_` is the line of this offset.
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) { return Lexer(source).Run(); }

}  // namespace reprise::jinja
