#include "worker/adapters/python_regex.h"

#include <oniguruma.h>

namespace reprise {
namespace {

// The names that are matched have a few dozen characters.
constexpr int kMostRetries = 100'000;

const OnigUChar* Begin(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

}  // namespace

StatusOr<PythonRegex> PythonRegex::Compile(std::string_view pattern) {
  static OnigEncoding encoding = ONIG_ENCODING_UTF8;
  static const int initialized = onig_initialize(&encoding, 1);
  REPRISE_CHECK(initialized == ONIG_NORMAL);

  const std::string whole = fmt::format("(?:{})\\Z", pattern);
  OnigRegex regex = nullptr;
  if (onig_new(&regex, Begin(whole), Begin(whole) + whole.size(), ONIG_OPTION_NONE, encoding,
               ONIG_SYNTAX_PYTHON, nullptr) != ONIG_NORMAL) {
    return InvalidArgument("the expression '{:.200}' does not compile", pattern);
  }
  PythonRegex compiled;
  compiled.pattern_ = pattern;
  compiled.regex_.reset(regex, onig_free);
  return compiled;
}

StatusOr<bool> PythonRegex::Matches(std::string_view text) const {
  const std::shared_ptr<OnigMatchParam> limits(onig_new_match_param(), onig_free_match_param);
  onig_set_retry_limit_in_match_of_match_param(limits.get(), kMostRetries);
  const int length = onig_match_with_param(regex_.get(), Begin(text), Begin(text) + text.size(),
                                           Begin(text), nullptr, ONIG_OPTION_NONE, limits.get());
  if (length >= ONIG_MISMATCH) return length >= 0;
  return InvalidArgument("the expression '{:.200}' takes too long to match", pattern_);
}

}  // namespace reprise
