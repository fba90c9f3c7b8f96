#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/ceil_div.h"
#include "common/cache/chunk_key.h"
#include "kernels/contract/state_plan.h"

namespace reprise {

// How a model's recurrent state is cut into pages, which are as large as those of its rows. It is
// the same on every rank, and docs/reference/kv-format.md defines it.
struct StateSizes {
  static constexpr int kMostTables = 1024;

  int parts = 0;             // 0 in a model with no such state.
  int64_t state_bytes = 0;   // Of one part, in all layers together.
  int64_t recent_bytes = 0;  // Likewise.
  int64_t token_bytes = 0;   // What a page of rows has room for, for each of its tokens.

  int64_t PieceBytes(int page_tokens) const {
    constexpr int64_t kUnit = StateMemory::kPieceAlignment;
    if (parts == 0) return 0;
    return std::max(token_bytes * page_tokens / parts / kUnit * kUnit,
                    AlignUp(state_bytes, kUnit * kMostTables) / kMostTables);
  }

  StateTables Tables(int page_tokens) const {
    if (parts == 0) return {};
    const int64_t piece = PieceBytes(page_tokens);
    return {.tables = static_cast<int>(AlignUp(state_bytes, piece) / piece),
            .recent_pages = static_cast<int>(AlignUp(recent_bytes, piece) / piece)};
  }
};

}  // namespace reprise
