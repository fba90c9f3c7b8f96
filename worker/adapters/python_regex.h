#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"

struct re_pattern_buffer;  // NOLINT(readability-identifier-naming): Oniguruma's.

namespace reprise {

// A regular expression in the syntax of Python's `re`, in which peft's configs are written.
class PythonRegex {
 public:
  static StatusOr<PythonRegex> Compile(std::string_view pattern);

  // As `re.fullmatch`, for valid UTF-8. An error if that takes too long.
  StatusOr<bool> Matches(std::string_view text) const;

 private:
  std::string pattern_;
  std::shared_ptr<re_pattern_buffer> regex_;
};

}  // namespace reprise
