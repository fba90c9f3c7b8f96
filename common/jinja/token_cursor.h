#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>

#include "common/jinja/error.h"
#include "common/jinja/lexer.h"

namespace reprise::jinja {

// The parsers' place in the tokens. A `word` is the text of a name or a symbol.
class TokenCursor {
 public:
  explicit TokenCursor(std::span<const Token> tokens) : tokens_(tokens) {}

  // Past the end there is only kEnd.
  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  const Token& Next() { return tokens_[std::min(position_++, tokens_.size() - 1)]; }

  bool At(Token::Kind kind) const { return Peek().kind == kind; }
  bool At(std::string_view word, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
           token.text == word;
  }

  bool Accept(std::string_view word) {
    if (!At(word)) return false;
    Next();
    return true;
  }

  void Expect(std::string_view word) {
    if (!Accept(word)) FailExpecting(fmt::format("'{}'", word));
  }

  std::string_view ExpectName() {
    if (!At(Token::Kind::kName)) FailExpecting("a name");
    return Next().text;
  }

  // Calls `parse_item` for each item up to `close`. A comma may follow the last.
  template <typename ParseItem>
  void ParseCommaList(std::string_view close, ParseItem parse_item) {
    while (!At(close)) {
      parse_item();
      if (!Accept(",")) break;
    }
    Expect(close);
  }

  [[noreturn]] void FailExpecting(std::string_view wanted) const {
    if (At(Token::Kind::kEnd)) Fail("expected {}, not the end of the template", wanted);
    Fail("expected {}, not '{}'", wanted, Peek().text);
  }

  size_t position() const { return position_; }
  // Whether `name` is among the tokens read since `position`.
  bool HasPassed(std::string_view name, size_t position) const {
    return std::ranges::any_of(tokens_.subspan(position, position_ - position),
                               [name](const Token& token) {
                                 return token.kind == Token::Kind::kName && token.text == name;
                               });
  }

 private:
  std::span<const Token> tokens_;
  size_t position_ = 0;
};

}  // namespace reprise::jinja
