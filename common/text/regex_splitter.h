#pragma once

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"

struct re_pattern_buffer;  // NOLINT(readability-identifier-naming): Oniguruma's.

namespace reprise {

// Takes the pieces of a text in order. An error ends the walk.
using PieceVisitor = absl::FunctionRef<Status(std::string_view)>;

// Cuts text with an expression that has no scanner. It runs on Oniguruma, as in `tokenizers`, so
// its time depends on the expression and its classes on the system's version of Unicode.
// Thread-safe.
class RegexSplitter {
 public:
  static StatusOr<RegexSplitter> Compile(std::string_view pattern);

  // Visits each match, and each stretch between matches, of valid UTF-8.
  Status Split(std::string_view text, PieceVisitor visit) const;

 private:
  std::shared_ptr<re_pattern_buffer> regex_;
};

}  // namespace reprise
