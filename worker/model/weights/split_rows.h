#pragma once

#include <algorithm>
#include <vector>

#include "common/base/ceil_div.h"
#include "common/base/range.h"

namespace reprise {

// Cuts rows that are `width` wide into the fewest runs of at most `most_elements`, or else of one
// row each. The runs are about equally long, and none is longer than the one before it.
inline std::vector<Range> SplitRows(Range rows, int width, int most_elements) {
  const int most_rows = std::max(1, most_elements / std::max(1, width));
  std::vector<Range> runs;
  for (int left = CeilDiv(rows.size(), most_rows); left > 0; --left) {
    runs.push_back({rows.begin, rows.begin + CeilDiv(rows.size(), left)});
    rows.begin = runs.back().end;
  }
  return runs;
}

}  // namespace reprise
