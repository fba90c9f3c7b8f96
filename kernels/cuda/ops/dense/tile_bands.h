// The order in which products of many rows take their tiles.
#pragma once

#include <algorithm>

namespace reprise::cuda {

struct TileIndex {
  int down;
  int across;
};

// The `tile`-th of a grid that is `down` by `across`. Tiles go down a band of `band` of them before
// the next outputs, so the band's rows stay in L2.
constexpr TileIndex InBands(int tile, int down, int across, int band) {
  const int top = tile / (band * across) * band;
  const int height = std::min(band, down - top);
  const int in_band = tile - top * across;
  return {top + in_band % height, in_band / height};
}

}  // namespace reprise::cuda
