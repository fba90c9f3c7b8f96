// What a layer declares that it caches.
#pragma once

#include <string_view>
#include <variant>

#include "common/base/range.h"
#include "kernels/contract/kv_format.h"

namespace reprise {

// A row for every token.
struct TokenRows {
  friend bool operator==(TokenRows, TokenRows) = default;
};

// A row for every token, of which a position reads only the last `window`, its own included.
struct WindowRows {
  int window = 0;

  friend bool operator==(WindowRows, WindowRows) = default;
};

// One state for a page: that of its last position. The device also keeps the states of `history`
// recent positions, so that a sequence can step back over rejected drafts.
struct BoundaryState {
  int history = 1;

  friend bool operator==(BoundaryState, BoundaryState) = default;
};

// What a recurrent layer knows of all earlier positions. A sequence has one, not each page, and
// only those at a few boundaries are cached.
struct RecurrentState {
  friend bool operator==(RecurrentState, RecurrentState) = default;
};

// What a running sequence needs beside that, as kernels/contract/state_plan.h says.
struct RecentRows {
  friend bool operator==(RecentRows, RecentRows) = default;
};

// How the two-byte elements of a page's rows lie in one part.
enum class RowOrder {
  kByToken,
  kKvBlock,    // Keys and values of one head, as Backend::KvIndex says.
  kFp8Groups,  // As RowGroups says.
};

struct CacheComponent {
  // A literal. Components of two layers lie side by side if they are equal, names included.
  std::string_view name;
  std::variant<TokenRows, WindowRows, BoundaryState, RecurrentState, RecentRows> kind;
  RowOrder order = RowOrder::kByToken;
  // Ranks divide a component by its parts, such as KV heads. Several may hold the same part.
  int parts = 1;
  int part_bytes = 0;  // Of one row or state.
  Range held;          // The parts on this rank.
  RowGroups groups;    // For kFp8Groups.

  bool has_rows() const {
    return std::holds_alternative<TokenRows>(kind) || std::holds_alternative<WindowRows>(kind);
  }
  bool is_recurrent() const { return !has_rows() && !std::holds_alternative<BoundaryState>(kind); }

  friend bool operator==(const CacheComponent&, const CacheComponent&) = default;
};

// `rows`, with the size and order that `groups` have in `format`.
inline CacheComponent InFormat(CacheComponent rows, KvFormat format, RowGroups groups) {
  rows.part_bytes = 2 * groups.RowElements(format);
  if (format == KvFormat::kFp8) {
    rows.order = RowOrder::kFp8Groups;
    rows.groups = groups;
  }
  return rows;
}

// A worker that does not draft stores and sends the same model's section, and no other.
enum class CacheSection { kModel, kDrafter };

}  // namespace reprise
