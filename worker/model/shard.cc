#include "worker/model/shard.h"

#include <algorithm>
#include <bit>

namespace reprise {
namespace {

// Quantised formats scale blocks of this many columns, and no slice may cut one.
constexpr int kFfnBlock = 128;
// Keeps every row of logits aligned for the matrix units.
constexpr int kVocabularyBlock = 64;

int DivideRoundingUp(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

// How many of `items` lie before part `part` of `parts` nearly equal ones.
int ItemsBefore(int part, int parts, int items) { return DivideRoundingUp(part * items, parts); }

// A slice holds whole groups of heads, unless every group can have several slices to itself. Either
// way, the slices of one rank make up whole groups or lie inside one.
int HeadsBefore(int slice, int slices, const ModelConfig& config) {
  const int group = config.heads / config.kv_heads;
  if (slices % config.kv_heads != 0) return ItemsBefore(slice, slices, config.kv_heads) * group;
  const int runs = slices / config.kv_heads;
  return slice / runs * group + ItemsBefore(slice % runs, runs, group);
}

FfnShard CutFfn(int size, int slices, Range held) {
  const auto columns_before = [&](int slice) {
    return std::min(ItemsBefore(slice, slices, DivideRoundingUp(size, kFfnBlock)) * kFfnBlock,
                    size);
  };
  FfnShard shard{.columns = {columns_before(held.begin), columns_before(held.end)}};
  for (int next = held.begin + 1; next <= held.end; ++next) {
    shard.slice_ends.push_back(columns_before(next) - shard.columns.begin);
  }
  return shard;
}

}  // namespace

StatusOr<Shard> MakeShard(const ModelConfig& config, int slices, int rank, int ranks) {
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
  const Range held = Range{rank, rank + 1}.Scaled(slices / ranks);
  Shard shard;
  shard.heads = {HeadsBefore(held.begin, slices, config), HeadsBefore(held.end, slices, config)};
  if (shard.heads.size() > 0) {
    const int group = config.heads / config.kv_heads;
    shard.kv_heads = {shard.heads.begin / group, DivideRoundingUp(shard.heads.end, group)};
  }
  FfnShard dense = CutFfn(config.ffn_size, slices, held);
  shard.ffn = dense.columns;
  shard.ffn_slice_ends = std::move(dense.slice_ends);
  shard.expert = CutFfn(config.experts.ffn_size, slices, held);
  shard.shared_expert = CutFfn(config.experts.shared_ffn_size, slices, held);
  shard.vocabulary = Range{rank, rank + 1}.Scaled(
      DivideRoundingUp(config.embedding_rows, ranks * kVocabularyBlock) * kVocabularyBlock);
  for (int next = held.begin + 1; next <= held.end; ++next) {
    shard.attention_slice_ends.push_back((HeadsBefore(next, slices, config) - shard.heads.begin) *
                                         config.head_dim);
  }
  return shard;
}

}  // namespace reprise
