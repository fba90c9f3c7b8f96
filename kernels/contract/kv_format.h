// The number formats of attention's caches.
#pragma once

#include "kernels/numerics/portable.h"

namespace reprise {

// With kFp8, a row is made as for kBf16 and then narrowed, once, as it is stored. Every reader sees
// the stored values, the row's own query included.
enum class KvFormat { kBf16, kFp8 };

// What one token adds to a cache: two groups of numbers, such as a head's key and its value.
//
// In FP8 each group has an Fp8Exponent. A page is then the first group's codes, token by token, the
// second's, and each token's two exponents. Pointers to it are still of two-byte elements.
struct RowGroups {
  int first = 0;  // Both are even.
  int second = 0;

  REPRISE_HOST_DEVICE int width(int group) const { return group == 0 ? first : second; }
  REPRISE_HOST_DEVICE int RowElements(KvFormat format) const {
    return format == KvFormat::kFp8 ? (first + second) / 2 + 1 : first + second;
  }

  // These two count bytes from the start of an FP8 page.
  REPRISE_HOST_DEVICE int CodesAt(int page_tokens, int slot, int group) const {
    return group * page_tokens * first + slot * width(group);
  }
  REPRISE_HOST_DEVICE int ExponentAt(int page_tokens, int slot, int group) const {
    return page_tokens * (first + second) + 2 * slot + group;
  }

  friend bool operator==(RowGroups, RowGroups) = default;
};

}  // namespace reprise
