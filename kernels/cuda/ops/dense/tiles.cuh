// How a product is cut into tiles for blocks to take. A routed product's row tiles come from an
// earlier kernel, so unless they are settled they may be read only after AwaitEarlierKernels.
#pragma once

#include <algorithm>

#include "kernels/cuda/ops/dense/product.h"

namespace reprise::cuda {

constexpr int MostRowTiles(const Product& product, int tile_rows) {
  return product.routed() ? product.expert_tiles.most : CeilDiv(product.shape.rows, tile_rows);
}

__device__ inline int RowTileCount(const Product& product, int tile_rows) {
  return product.routed() ? *product.expert_tiles.count : MostRowTiles(product, tile_rows);
}

__device__ inline RowTile RowTileAt(const Product& product, int tile_rows, int index) {
  if (product.routed()) return product.expert_tiles.tiles[index];
  return {index * tile_rows, min(tile_rows, product.shape.rows - index * tile_rows), 0};
}

// A grid of at most `resident` blocks for up to `tiles` tiles. Fewer blocks with equal shares
// finish sooner than a last round on part of the GPU.
constexpr int PersistentBlocks(const Product& product, int tiles, int resident) {
  return product.routed() ? std::min(tiles, resident) : CeilDiv(tiles, CeilDiv(tiles, resident));
}

struct TilePlace {
  RowTile rows;
  int first_output;
  int slice;
  int first_column;  // Of the weight.
  int blocks;
};

// Tiles of up to `kRows` rows by `kOutputs` outputs of one slice. Where blocks run in a `cluster`,
// each so many tiles have the same rows and slice, and neighbouring outputs.
template <int kRows, int kOutputs>
class ProductTiles {
 public:
  static int Blocks(const Product& product, int resident, int cluster = 1) {
    const int tiles = MostRowTiles(product, kRows) * WeightTiles(product.shape);
    return cluster * PersistentBlocks(product, tiles / cluster, resident / cluster);
  }

  __device__ explicit ProductTiles(const Product& product, int cluster = 1)
      : product_(product), row_tiles_(RowTileCount(product, kRows)), cluster_(cluster) {}

  __device__ int count() const { return row_tiles_ * WeightTiles(product_.shape); }

  // An order in which a block may take its tiles, until one is not below count(). Where experts
  // have many rows, tiles are plenty, so it has all the slices of the same outputs in a run: their
  // weights lie together.
  __device__ int First() const { return blockIdx.x * run_; }
  __device__ int Next(int tile) const {
    return ++tile % run_ != 0 ? tile : tile + (gridDim.x - 1) * run_;
  }

  // Neighbours run at about the same time, so they share what L2 should serve: the weights, or,
  // where each row tile has weights of its own, the rows.
  __device__ TilePlace At(int tile) const {
    const ProductShape& shape = product_.shape;
    const int in_cluster = tile % cluster_;
    tile /= cluster_;
    const int row_tile = product_.routed() ? tile / WeightTiles(shape) : tile % row_tiles_;
    const int weight_tile = product_.routed() ? tile % WeightTiles(shape) : tile / row_tiles_;
    const int slice = weight_tile % shape.slices;
    return {RowTileAt(product_, kRows, row_tile),
            (weight_tile / shape.slices * cluster_ + in_cluster) * kOutputs, slice,
            shape.SliceBegin(slice), shape.SliceBlocks(slice)};
  }

 private:
  static constexpr int WeightTiles(const ProductShape& shape) {
    return shape.slices * CeilDiv(shape.outputs, kOutputs);
  }

  const Product& product_;
  const int row_tiles_;
  const int cluster_;
  const int run_ = kRows >= 64 && product_.routed() ? product_.shape.slices : 1;
};

}  // namespace reprise::cuda
