// What a constraint may cost. docs/reference/structured-output.md states these.
#pragma once

#include <cstddef>
#include <cstdint>

namespace reprise::grammar {

inline constexpr size_t kMaxGrammarBytes = 2 << 20;  // A client's GBNF, and what a worker is sent.
inline constexpr size_t kMaxPatternBytes = 64 << 10;
inline constexpr int kMaxNesting = 64;  // Of brackets, and of a schema's combinations.
// How many parts may lie between a part and the character with which it begins.
inline constexpr int kMaxLeadingDepth = 2000;
inline constexpr int kMaxRepeats = 1'000'000'000;

// Work is counted and not timed, so that what is refused does not depend on the machine's load.
class Budget {
 public:
  explicit Budget(int64_t steps) : left_(steps) {}

  // False once more has been asked for than there was.
  bool Spend(int64_t steps) { return (left_ -= steps) >= 0; }
  void Exhaust() { left_ = -1; }
  bool exhausted() const { return left_ < 0; }
  int64_t left() const { return left_; }

 private:
  int64_t left_;
};

inline constexpr int64_t kBuildingSteps = 8'000'000;  // For one Grammar.

}  // namespace reprise::grammar
