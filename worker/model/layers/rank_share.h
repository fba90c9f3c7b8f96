// How a model is cut into slices, and which of them a rank holds.
//
// The slices depend on the model and their number alone, never on the ranks. That is why every
// number of ranks gives the same bits.
#pragma once

#include <vector>

#include "common/base/range.h"
#include "common/base/status.h"

namespace reprise {

inline constexpr int kDefaultSlices = 4;

// A rank's inputs of a sliced product, and where each of its slices ends in them. May be empty.
struct ColumnShare {
  Range columns;
  std::vector<int> slice_ends;
};

struct HeadShare {
  Range heads;     // May be empty.
  Range kv_heads;  // Those that `heads` read, each by equally many. Ranks may share one.
  std::vector<int> slice_ends;  // In heads, from the start of the rank's first.

  // The same as columns, `head_dim` for each head.
  ColumnShare Columns(int head_dim) const;
};

class RankShare {
 public:
  // The whole model, in one slice.
  RankShare() = default;

  // INVALID_ARGUMENT unless `slices` is a power of two up to kMaxSlices, and `ranks` divides it.
  static StatusOr<RankShare> Make(int slices, int rank = 0, int ranks = 1);

  int ranks() const { return ranks_; }
  int own_slices() const { return slices_ / ranks_; }

  HeadShare CutHeads(int heads, int kv_heads) const;
  // Cuts no block of a quantised format.
  ColumnShare CutColumns(int columns) const;
  // Equally long on every rank, so it may reach past the last row.
  Range CutVocabulary(int rows) const;

 private:
  RankShare(int slices, int rank, int ranks) : slices_(slices), rank_(rank), ranks_(ranks) {}

  Range held() const { return Range{rank_, rank_ + 1}.Scaled(own_slices()); }

  int slices_ = 1;
  int rank_ = 0;
  int ranks_ = 1;
};

}  // namespace reprise
