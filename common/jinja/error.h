// Inside the interpreter a failure is an exception, because nearly every operation on a value can
// fail. Template catches it and returns a Status, so none leaves this library.
#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

namespace reprise::jinja {

struct Error {
  std::string message;
  int line = 0;  // Zero until the lexer, parser or evaluator that it passes through fills it in.
};

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error{fmt::format(format, std::forward<Args>(args)...)};
}

}  // namespace reprise::jinja
