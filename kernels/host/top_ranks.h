#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "kernels/numerics/ranking.h"

namespace reprise {

// The ids of the `count` highest of `ranks`, or of all if there are fewer, ascending.
inline std::vector<int32_t> IdsOfHighest(std::vector<uint64_t> ranks, int count) {
  if (count < std::ssize(ranks)) {
    std::nth_element(ranks.begin(), ranks.begin() + count, ranks.end(), std::greater());
    ranks.resize(count);
  }
  std::vector<int32_t> ids(ranks.size());
  std::ranges::transform(ranks, ids.begin(), IdOfRank);
  std::ranges::sort(ids);
  return ids;
}

}  // namespace reprise
