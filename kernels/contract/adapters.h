// Low-rank adapters (LoRA), which a step applies to some sequences' rows and not to others'.
//
// A weight's outputs are cut into blocks. For each block an adapter may have a scale and two
// factors: A, of `rank` rows and the weight's inputs, and B, of the block's outputs and `rank`
// columns. Multiply, MultiplyGated and MultiplySliced then replace each y = bf16(W x) of the block
// by bf16(y + B t), where t = bf16(scale * (A x)). That x is never rounded to FP8.
//
// Each slice has a t of its own, from its columns of A and x, so no sum crosses ranks. Other rows
// and other blocks keep their bits. From GatherOutputs on, the rows of x are the step's outputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/numerics/bf16.h"

namespace reprise {

inline constexpr int kMaxAdapterRank = 128;
inline constexpr int kMaxAdaptedBlocks = 4;

// The blocks of one weight. A gated one has two, its halves, and a sliced one has one.
struct AdaptedBlocks {
  int count = 0;  // 0 if no adapter applies to the weight.
  int first = 0;  // The first one's number among all the blocks of the rank.
  int ends[kMaxAdaptedBlocks] = {};

  constexpr int Begin(int block) const { return block == 0 ? 0 : ends[block - 1]; }
  constexpr int Outputs(int block) const { return ends[block] - Begin(block); }
};

// An adapter lies in a program's adapter memory as an image, which is the same on every backend.
// Its place is its offset there, in units of kAdapterAlignment bytes.
inline constexpr int kAdapterAlignment = 256;
inline constexpr int32_t kNoAdapter = -1;
// An image pads each rank, and each block's outputs, with zeros to multiples of these.
inline constexpr int kRankGroup = 8;
inline constexpr int kAdapterPanel = 32;

// An image starts with one of these for each block.
struct AdapterEntry {
  int32_t rank = 0;  // 0 if the adapter leaves the block alone.
  float scale = 0;
  int64_t a_offset = 0;  // In bytes from the image's start.
  int64_t b_offset = 0;
};

struct BlockFactors {
  int rank = 0;
  float scale = 0;
  const Bf16* a = nullptr;  // [rank][inputs]
  const Bf16* b = nullptr;  // [outputs / kAdapterPanel][rank / 2][kAdapterPanel][2]

  constexpr int64_t IndexInB(int output, int column) const {
    const int in_panel = output % kAdapterPanel;
    return int64_t{output - in_panel} * rank + (column / 2 * kAdapterPanel + in_panel) * 2 +
           column % 2;
  }
};

// Reads the device's memory.
REPRISE_HOST_DEVICE inline BlockFactors FactorsOf(const std::byte* adapters, int32_t place,
                                                  int block) {
  if (place == kNoAdapter) return {};
  const std::byte* image = adapters + int64_t{place} * kAdapterAlignment;
  const AdapterEntry entry = reinterpret_cast<const AdapterEntry*>(image)[block];
  return {entry.rank, entry.scale, reinterpret_cast<const Bf16*>(image + entry.a_offset),
          reinterpret_cast<const Bf16*>(image + entry.b_offset)};
}

// Two finite factors in the host's memory, row-major and not padded.
struct LowRank {
  int rank = 0;  // Up to kMaxAdapterRank.
  float scale = 0;
  std::vector<Bf16> a;
  std::vector<Bf16> b;
};

// Its size is a multiple of kAdapterAlignment.
std::vector<std::byte> MakeAdapterImage(std::span<const LowRank> blocks);

}  // namespace reprise
