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

int FfnColumnsBefore(int slice, int slices, const ModelConfig& config) {
  const int blocks = DivideRoundingUp(config.ffn_size, kFfnBlock);
  return std::min(ItemsBefore(slice, slices, blocks) * kFfnBlock, config.ffn_size);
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
  shard.ffn = {FfnColumnsBefore(held.begin, slices, config),
               FfnColumnsBefore(held.end, slices, config)};
  shard.vocabulary = Range{rank, rank + 1}.Scaled(
      DivideRoundingUp(config.embedding_rows, ranks * kVocabularyBlock) * kVocabularyBlock);
  for (int next = held.begin + 1; next <= held.end; ++next) {
    shard.attention_slice_ends.push_back((HeadsBefore(next, slices, config) - shard.heads.begin) *
                                         config.head_dim);
    shard.ffn_slice_ends.push_back(FfnColumnsBefore(next, slices, config) - shard.ffn.begin);
  }
  return shard;
}

}  // namespace reprise
