// What the readers of GBNF and of regular expressions share.
#pragma once

#include <optional>
#include <string_view>

#include "common/grammar/grammar.h"

namespace reprise::grammar {

// A place in valid UTF-8. It keeps the first failure, and is at the end from then on, so that a
// reader's loops stop by themselves.
class Scanner {
 public:
  // Fails at once if `text` is not UTF-8, or has more than `max_bytes`.
  Scanner(std::string_view text, size_t max_bytes);

  std::string_view rest() const { return text_.substr(at_); }
  bool done() const { return at_ == text_.size(); }
  bool Sees(std::string_view prefix) const { return rest().starts_with(prefix); }
  void Skip(size_t bytes) { at_ += bytes; }
  bool Take(std::string_view prefix);
  void Expect(std::string_view prefix);

  char32_t TakeCharacter();
  char32_t TakeHex(int digits);
  std::optional<int> TakeCount();
  // Repeats `part` if one of * + ? {n} {n,} {,n} {m,n} comes next. `spaces` may surround a count.
  std::optional<Part> TakeRepeat(Grammar& grammar, Part part, bool spaces = false);

  // `what` follows the text's name, as in "has an unknown escape". The place is added.
  void Fail(std::string_view what);
  const Status& status() const { return status_; }

 private:
  std::string_view text_;
  size_t at_ = 0;
  Status status_;
};

}  // namespace reprise::grammar
