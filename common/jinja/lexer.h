#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::jinja {

struct Token {
  enum class Kind : uint8_t {
    kData,  // Text outside tags.
    kName,
    kString,   // With its escapes decoded.
    kInteger,  // Numbers are without their underscores.
    kFloat,
    kSymbol,  // An operator, a bracket, or one of {{ }} {% %}.
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Cuts a template into tokens, the last of which is kEnd, as Jinja does with `trim_blocks` and
// `lstrip_blocks` on. White-space control is applied and comments are dropped. Throws Error.
std::vector<Token> Lex(std::string_view source);

}  // namespace reprise::jinja
