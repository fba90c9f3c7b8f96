// How a decoder is cut into slices, and which of them a rank holds.
//
// The slices depend on the model and their number alone, never on the ranks. That is why every
// number of ranks gives the same bits.
#pragma once

#include <vector>

#include "common/base/status.h"
#include "common/checkpoint/model_config.h"
#include "kernels/contract/kv_layout.h"
#include "kernels/contract/weight.h"

namespace reprise {

inline constexpr int kDefaultSlices = 4;

// The indices from `begin` up to, and not including, `end`.
struct Range {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  Range Scaled(int factor) const { return {begin * factor, end * factor}; }

  friend bool operator==(Range, Range) = default;
};

// A rank's columns of one kind of feed-forward network, and where each of its slices ends in them.
struct FfnShard {
  Range columns;
  std::vector<int> slice_ends;
};

// One rank's part of every layer. Any range but the vocabulary's may be empty.
struct Shard {
  Range heads;
  Range kv_heads;  // Those that `heads` read, each by equally many. Ranks may share one.
  Range ffn;
  // Equally long on every rank, so it may reach past the embedding's last row.
  Range vocabulary;
  // Where each of the rank's slices ends, in columns from the start of its first.
  std::vector<int> attention_slice_ends;
  std::vector<int> ffn_slice_ends;
  FfnShard expert;  // Every rank has a part of every expert.
  FfnShard shared_expert;

  int slices() const { return static_cast<int>(ffn_slice_ends.size()); }
  AttentionShape attention(int head_dim) const { return {heads.size(), kv_heads.size(), head_dim}; }
};

// INVALID_ARGUMENT unless `slices` is a power of two up to kMaxSlices, and `ranks` divides it.
StatusOr<Shard> MakeShard(const ModelConfig& config, int slices, int rank = 0, int ranks = 1);

}  // namespace reprise
