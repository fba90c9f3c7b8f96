#pragma once

namespace reprise {

// The indices from `begin` up to, and not including, `end`.
struct Range {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  Range Scaled(int factor) const { return {begin * factor, end * factor}; }

  friend bool operator==(Range, Range) = default;
};

}  // namespace reprise
