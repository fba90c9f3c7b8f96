#include "worker/model/layers/rank_share.h"

#include <algorithm>
#include <bit>

#include "common/base/ceil_div.h"
#include "kernels/contract/weight.h"

namespace reprise {
namespace {

// Quantised formats scale blocks of this many columns, and no slice may cut one.
constexpr int kColumnBlock = 128;
// Keeps every row of logits aligned for the matrix units.
constexpr int kVocabularyBlock = 64;

// How many of `items` lie before part `part` of `parts` nearly equal ones.
int ItemsBefore(int part, int parts, int items) { return CeilDiv(part * items, parts); }

}  // namespace

ColumnShare HeadShare::Columns(int head_dim) const {
  ColumnShare share{heads.Scaled(head_dim), slice_ends};
  for (int& end : share.slice_ends) end *= head_dim;
  return share;
}

StatusOr<RankShare> RankShare::Make(int slices, int rank, int ranks) {
  if (slices < 1 || slices > kMaxSlices || !std::has_single_bit(static_cast<unsigned>(slices))) {
    return InvalidArgument("--slices is {}, and must be a power of two up to {}", slices,
                           kMaxSlices);
  }
  if (ranks < 1 || slices % ranks != 0) {
    return InvalidArgument("--tp is {}, and must divide --slices, which is {}", ranks, slices);
  }
  if (rank < 0 || rank >= ranks) {
    return InvalidArgument("--rank is {}, and must be from 0 to {}", rank, ranks - 1);
  }
  return RankShare(slices, rank, ranks);
}

// A slice holds whole groups of heads, unless every group can have several slices to itself. Either
// way, the slices of one rank make up whole groups or lie inside one.
HeadShare RankShare::CutHeads(int heads, int kv_heads) const {
  const int group = heads / kv_heads;
  const auto heads_before = [&](int slice) {
    if (slices_ % kv_heads != 0) return ItemsBefore(slice, slices_, kv_heads) * group;
    const int runs = slices_ / kv_heads;
    return slice / runs * group + ItemsBefore(slice % runs, runs, group);
  };
  HeadShare share{.heads = {heads_before(held().begin), heads_before(held().end)}};
  if (share.heads.size() > 0) {
    share.kv_heads = {share.heads.begin / group, CeilDiv(share.heads.end, group)};
  }
  for (int next = held().begin + 1; next <= held().end; ++next) {
    share.slice_ends.push_back(heads_before(next) - share.heads.begin);
  }
  return share;
}

ColumnShare RankShare::CutColumns(int columns) const {
  const int blocks = CeilDiv(columns, kColumnBlock);
  const auto columns_before = [&](int slice) {
    return std::min(ItemsBefore(slice, slices_, blocks) * kColumnBlock, columns);
  };
  ColumnShare share{.columns = {columns_before(held().begin), columns_before(held().end)}};
  for (int next = held().begin + 1; next <= held().end; ++next) {
    share.slice_ends.push_back(columns_before(next) - share.columns.begin);
  }
  return share;
}

Range RankShare::CutVocabulary(int rows) const {
  return Range{rank_, rank_ + 1}.Scaled(CeilDiv(rows, ranks_ * kVocabularyBlock) *
                                        kVocabularyBlock);
}

}  // namespace reprise
