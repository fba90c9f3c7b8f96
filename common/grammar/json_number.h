// The texts of JSON numbers, with up to 20 digits before the point and 18 after it.
#pragma once

#include <optional>

#include "absl/numeric/int128.h"
#include "common/base/json.h"
#include "common/grammar/grammar.h"

namespace reprise::grammar {

// The numbers that a schema's bounds leave. A text within them is still so once read as a double.
class NumberRange {
 public:
  NumberRange();

  // Each takes a number or a numeral.
  void RaiseFloor(const Json& bound, bool exclusive);
  void LowerCeiling(const Json& bound, bool exclusive);

  // Only a number with no bounds may have an exponent.
  Part AddNumbers(Grammar& grammar) const;
  Part AddIntegers(Grammar& grammar) const;
  // Empty if there are more than 1,000.
  std::optional<Part> AddMultiples(Grammar& grammar, int64_t factor) const;

 private:
  // Inclusive, in units of the last place. Integers are read exactly, and so have their own.
  struct Interval {
    absl::int128 least;
    absl::int128 most;
  };

  Interval numbers_;
  Interval integers_;
  bool bounded_ = false;
};

}  // namespace reprise::grammar
