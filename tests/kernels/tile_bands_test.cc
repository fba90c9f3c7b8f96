#include "kernels/cuda/ops/dense/tile_bands.h"

#include <gtest/gtest.h>

namespace reprise::cuda {
namespace {

void ExpectBandAfterBand(int down, int across, int band) {
  int tile = 0;
  for (int top = 0; top < down; top += band) {
    for (int column = 0; column < across; ++column) {
      for (int row = top; row < std::min(top + band, down); ++row, ++tile) {
        const TileIndex index = InBands(tile, down, across, band);
        ASSERT_EQ(std::pair(index.down, index.across), std::pair(row, column))
            << "tile " << tile << " of " << down << " by " << across << " in bands of " << band;
      }
    }
  }
}

TEST(TileBandsTest, EveryTileIsTakenOnceAndABandEndsBeforeTheNextStarts) {
  for (const int band : {1, 8, 33}) {
    for (const int across : {1, 5, 112}) {
      for (int down = 1; down <= 70; ++down) ExpectBandAfterBand(down, across, band);
    }
  }
}

}  // namespace
}  // namespace reprise::cuda
