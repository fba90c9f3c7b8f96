#pragma once

#include <cstdint>
#include <vector>

#include "kernels/contract/kv_format.h"
#include "kernels/numerics/bf16.h"

namespace reprise {

// Where a position of a sequence lies in the paged cache and the token log.
struct PageSlot {
  int page = 0;
  int slot = 0;
};

// Pages in host memory that keep their rows token by token, in either format.
struct PagedRows {
  RowGroups groups;
  KvFormat format = KvFormat::kBf16;
  int page_tokens = 0;

  // Stores one group of a row, through FiniteOrClamped.
  void Write(const Bf16* values, Bf16* pages, PageSlot at, int group) const;
  // Both groups of `count` rows of one page, in bf16. They lie in the page or else in `buffer`.
  const Bf16* Read(const Bf16* pages, PageSlot at, std::vector<Bf16>& buffer, int count = 1) const;

 private:
  int64_t Offset(int page, int slot = 0) const {
    return (int64_t{page} * page_tokens + slot) * groups.RowElements(format);
  }
};

}  // namespace reprise
