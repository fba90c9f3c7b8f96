// From a JSON schema to the texts of its instances. A keyword that would not be enforced is
// refused: errors are INVALID_ARGUMENT, about `field`, and name the keyword and its place.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/json.h"
#include "common/grammar/grammar.h"

namespace reprise::grammar {

// Strings without escapes, as some formats of tool calls have them.
struct RawStrings {
  std::optional<Part> quote;         // Comes before and after each.
  std::vector<std::string> markers;  // What none may hold, since it would end the string.
};

// How values are written. The default is JSON.
struct ValueStyle {
  std::optional<RawStrings> raw_strings;
  bool bare_keys = false;  // Keys have no quotes.
  // Objects alone, even where the schema admits other values.
  bool only_objects = false;
};

// One value, with no space around it.
StatusOr<Part> AddJsonValue(Grammar& grammar, const Json& schema, std::string_view field,
                            const ValueStyle& style = {});

struct Argument {
  std::string name;
  bool required = false;
  Part string;  // Its values that are strings, written raw. It may match nothing.
  Part other;   // The rest, as JSON. It may match nothing.
};

// The properties of an object's schema, in order, for formats that write each argument apart. Any
// subset of them that has the required ones makes a valid instance.
//
// `mistakable` gives the JsonTypes that a reader may take an argument's raw string for. Strings
// that look like those are left out, unless every value of the type is valid too.
StatusOr<std::vector<Argument>> AddArguments(Grammar& grammar, const Json& schema,
                                             std::string_view field, const RawStrings& strings,
                                             absl::FunctionRef<int(const std::string&)> mistakable);

}  // namespace reprise::grammar
