// A context-free grammar over Unicode text and special tokens, put together from parts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"

namespace reprise::grammar {

// Names a set of texts within one Grammar. It may be used any number of times.
enum class Part : int32_t {};

inline constexpr int kUnbounded = -1;

class Grammar {
 public:
  // Exactly this UTF-8 text, in any tokens that are not flagged `special`.
  Part Text(std::string_view text);
  // A token flagged `special`, which no other part matches. Any other id stands for its text.
  Part Token(TokenId id);
  Part Sequence(std::vector<Part> parts);
  // With no parts, it matches nothing.
  Part Choice(std::vector<Part> parts);
  Part Repeat(Part part, int least, int most = kUnbounded);
  Part Optional(Part part) { return Repeat(part, 0, 1); }
  // Any text, the empty one too, that holds none of `markers`. The marker that ends it is not part
  // of it, and comes next in a Sequence.
  Part FreeText(const std::vector<std::string>& markers = {});
  // Up to 4 spaces and line breaks, in any order.
  Part Whitespace();

  // The grammar as workers take it. INVALID_ARGUMENT, about `field`, if it is too large or `root`
  // matches nothing.
  StatusOr<std::string> Write(Part root, std::string_view field) const;
};

}  // namespace reprise::grammar
