#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kernels/contract/adapters.h"
#include "worker/adapters/adapter.h"
#include "worker/model/checkpoint.h"

namespace reprise {

// An adapter's factors, by the name of the model's matrix that they change.
using AdapterWeights = std::map<std::string, LowRank>;

// Which of a model's matrices take adapters, and which parts of them each rank holds. Immutable.
class AdapterLayout {
 public:
  static StatusOr<AdapterLayout> Of(const Checkpoint& checkpoint, int slices, int ranks);

  // By name, each as it is stored.
  const std::map<std::string, TensorInfo>& matrices() const { return matrices_; }

  // `weights` are of those matrices, and have their shapes.
  std::shared_ptr<const Adapter> Pack(const AdapterWeights& weights,
                                      std::shared_ptr<AdapterMeter> meter = nullptr) const;

  // Seeded factors for every matrix, for checks and benchmarks.
  AdapterWeights RandomWeights(uint64_t seed, int rank) const;

 private:
  using Block = std::vector<TensorWindow>;

  std::map<std::string, TensorInfo> matrices_;
  std::vector<std::vector<Block>> blocks_;  // By rank.
};

}  // namespace reprise
