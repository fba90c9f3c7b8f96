#include "kernels/contract/adapters.h"

#include <algorithm>

#include "common/base/ceil_div.h"

namespace reprise {

std::vector<std::byte> MakeAdapterImage(std::span<const LowRank> blocks) {
  int64_t size = 0;
  const auto take = [&](int64_t bytes) {
    const int64_t start = size;
    size += AlignUp(bytes, kAdapterAlignment);
    return start;
  };
  std::vector<AdapterEntry> entries(blocks.size());
  take(static_cast<int64_t>(std::span(entries).size_bytes()));
  for (size_t index = 0; index < blocks.size(); ++index) {
    const auto& [rank, scale, a, b] = blocks[index];
    if (rank == 0) continue;
    const int padded = CeilDiv(rank, kRankGroup) * kRankGroup;
    const int64_t vector_bytes = padded * int64_t{sizeof(Bf16)};
    entries[index] = {padded, scale, take(std::ssize(a) / rank * vector_bytes),
                      take(AlignUp(std::ssize(b) / rank, kAdapterPanel) * vector_bytes)};
  }

  std::vector<std::byte> image(size);
  std::ranges::copy(std::as_bytes(std::span(entries)), image.begin());
  for (size_t index = 0; index < blocks.size(); ++index) {
    const auto& [rank, scale, a, b] = blocks[index];
    std::ranges::copy(std::as_bytes(std::span(a)), image.begin() + entries[index].a_offset);
    const BlockFactors padded = {.rank = entries[index].rank};
    auto* const panels = reinterpret_cast<Bf16*>(image.data() + entries[index].b_offset);
    for (int output = 0; output * rank < std::ssize(b); ++output) {
      for (int column = 0; column < rank; ++column) {
        panels[padded.IndexInB(output, column)] = b[output * rank + column];
      }
    }
  }
  return image;
}

}  // namespace reprise
