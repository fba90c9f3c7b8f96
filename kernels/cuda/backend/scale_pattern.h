#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "kernels/cuda/ops/dense/weight_layout.h"

namespace reprise::cuda {

// Learns, as an FP8 weight's rows are written, whether it has ProductShape::scales_by_tile.
// Thread-safe.
class ScalePattern {
 public:
  void Note(int64_t stored_row, std::span<const float> scales) {
    const absl::MutexLock lock(&mutex_);
    const int64_t kind = stored_row / kWeightTile * 2 + stored_row / kGateRun % 2;
    const std::vector<float>& first =
        first_of_kind_.try_emplace(kind, scales.begin(), scales.end()).first->second;
    if (!std::ranges::equal(first, scales)) by_tile_ = false;
  }

  bool by_tile() const { return by_tile_; }

 private:
  absl::Mutex mutex_;
  std::map<int64_t, std::vector<float>> first_of_kind_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> by_tile_ = true;
};

}  // namespace reprise::cuda
