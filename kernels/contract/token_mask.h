// A mask has a bit for each id, which is set if the id may be picked. Bits past the vocabulary mean
// nothing.
#pragma once

#include <cstdint>
#include <span>

#include "common/base/token.h"
#include "kernels/numerics/portable.h"

namespace reprise {

inline constexpr uint32_t kAllAllowed = 0xFFFFFFFFU;

REPRISE_HOST_DEVICE constexpr int MaskWords(int vocabulary) { return (vocabulary + 31) / 32; }

REPRISE_HOST_DEVICE inline bool IsAllowed(const uint32_t* mask, TokenId id) {
  return (mask[id >> 5] >> (id & 31) & 1) != 0;
}

inline void Allow(uint32_t* mask, TokenId id) { mask[id >> 5] |= 1U << (id & 31); }
inline void Forbid(uint32_t* mask, TokenId id) { mask[id >> 5] &= ~(1U << (id & 31)); }

inline bool AllowsAny(std::span<const uint32_t> mask, int vocabulary) {
  for (int word = 0; word < vocabulary / 32; ++word) {
    if (mask[word] != 0) return true;
  }
  return vocabulary % 32 != 0 && mask[vocabulary / 32] << (32 - vocabulary % 32) != 0;
}

}  // namespace reprise
