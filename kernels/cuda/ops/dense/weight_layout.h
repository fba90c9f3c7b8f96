// How weights lie in device memory.
//
// kBf16 is row-major, [experts][outputs][inputs], which the copy engine and cuBLASLt both read.
//
// A quantised weight is for our kernels alone, so it lies in the order that they read it. It is cut
// into tiles of 64 outputs, and each tile into blocks of 64 inputs, padded with zeros. A block's
// codes are ordered so that a thread's 16-byte load brings the very elements that it holds of
// MultiplyAdd's left operand. After all the codes come all the scales, in entries that each serve
// a run of inputs of one tile, and then, for kNvfp4, each row's tensor scale.
//
// With FP8 inputs the tensor cores read the codes themselves, so each two blocks of a tile are
// one BoxTile. An expert's lie tile after tile, and then along the inputs, so that one copy brings
// a run of tiles. The scales lie in the same order.
#pragma once

#include "kernels/cuda/ops/dense/product.h"

namespace reprise::cuda {

inline constexpr int kWeightTile = 64;
// An entry of kFp8 or kNvfp4: one fp32, or four FP8, for each row.
inline constexpr int kBlockScaleBytes = 4 * kWeightTile;

struct WeightLayout {
  WeightFormat format = WeightFormat::kBf16;
  int experts = 1;
  int outputs = 0;
  int inputs = 0;
  bool gated = false;
  bool fp8_inputs = false;
  int int4_shift = 4;  // As in ProductShape. The default has the most scales.

  static constexpr WeightLayout Of(const ProductShape& shape) {
    return {shape.format,
            shape.experts,
            shape.outputs,
            shape.inputs,
            shape.result == ProductResult::kGated,
            shape.fp8_inputs,
            shape.int4_shift};
  }
  // The same for a kernel that widens `known`, so that the compiler can work most of it out.
  static constexpr WeightLayout Of(const ProductShape& shape, WeightFormat known) {
    return {known, shape.experts, shape.outputs, shape.inputs, false, false, shape.int4_shift};
  }

  constexpr int expert_tiles() const { return CeilDiv(outputs, kWeightTile); }
  constexpr int64_t tiles() const { return int64_t{experts} * expert_tiles(); }
  constexpr int blocks() const {
    return fp8_inputs ? CeilDiv(inputs, kFp8Block) * (kFp8Block / kProductBlock)
                      : CeilDiv(inputs, kProductBlock);
  }
  constexpr int block_code_bytes() const {
    return kWeightTile * kProductBlock * BitsOfElement(format) / 8;
  }

  // The base-2 logarithm of the inputs that an entry of scales serves.
  constexpr int entry_shift() const {
    static_assert(kFp8Block == 1 << 7 && kProductBlock == 1 << 6);
    if (format == WeightFormat::kInt4) return int4_shift;
    return format == WeightFormat::kFp8 ? 7 : 6;
  }
  // For each row, kInt4 has an fp32 scale and a zero, and kMxfp4 two powers of two.
  constexpr int entry_bytes() const {
    if (format == WeightFormat::kInt4) return 5 * kWeightTile;
    return format == WeightFormat::kMxfp4 ? 2 * kWeightTile : kBlockScaleBytes;
  }
  // How far the entry for `column` lies past that for column 0.
  constexpr int EntryOffset(int column) const { return (column >> entry_shift()) * entry_bytes(); }
  // Of the entries that serve the first `columns`.
  constexpr int ScaleBytes(int columns) const { return EntryOffset(columns - 1) + entry_bytes(); }

  // Where a row of the weight as its caller numbers them is stored, counting any padding.
  constexpr int64_t StoredRow(int row) const {
    int output = row % outputs;
    if (gated) {
      const int in_half = output % (outputs / 2);
      output = (2 * (in_half / kGateRun) + output / (outputs / 2)) * kGateRun + in_half % kGateRun;
    }
    const int expert_rows = format == WeightFormat::kBf16 ? outputs : expert_tiles() * kWeightTile;
    return int64_t{row / outputs} * expert_rows + output;
  }

  // Byte offsets in a quantised weight.
  constexpr int64_t Codes(int64_t tile, int block) const {
    return (tile * blocks() + block) * block_code_bytes();
  }
  constexpr int64_t Scales(int64_t tile, int block) const {
    return Codes(tiles(), 0) + tile * ScaleBytes(blocks() * kProductBlock) +
           EntryOffset(block * kProductBlock);
  }
  // With FP8 inputs, where `block` counts in kFp8Block: how many BoxTiles, or their scales,
  // precede.
  constexpr int64_t Fp8Place(int expert, int tile, int block) const {
    return (int64_t{expert} * CeilDiv(inputs, kFp8Block) + block) * expert_tiles() + tile;
  }
  constexpr int64_t TensorScale(int64_t stored_row) const {
    return Scales(tiles(), 0) + stored_row * int64_t{sizeof(float)};
  }

  constexpr int64_t bytes() const {
    if (format == WeightFormat::kBf16) return int64_t{sizeof(Bf16)} * experts * outputs * inputs;
    return TensorScale(format == WeightFormat::kNvfp4 ? tiles() * kWeightTile : 0);
  }
};

// Calls `launch<format>()`.
template <typename Launcher>
cudaError_t WithFormat(WeightFormat format, const Launcher& launch) {
  switch (format) {
    case WeightFormat::kBf16:
      return launch.template operator()<WeightFormat::kBf16>();
    case WeightFormat::kFp8:
      return launch.template operator()<WeightFormat::kFp8>();
    case WeightFormat::kNvfp4:
      return launch.template operator()<WeightFormat::kNvfp4>();
    case WeightFormat::kInt4:
      return launch.template operator()<WeightFormat::kInt4>();
    case WeightFormat::kMxfp4:
      return launch.template operator()<WeightFormat::kMxfp4>();
  }
  return cudaErrorNotSupported;
}

}  // namespace reprise::cuda
