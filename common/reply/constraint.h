#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace reprise {

// The form of an answer's text, as Constraint in inference.proto.
struct Constraint {
  enum class Kind : uint8_t { kJsonSchema, kRegex, kChoices, kGrammar };

  Kind kind = Kind::kJsonSchema;
  std::string text;
  std::vector<std::string> choices;
};

}  // namespace reprise
