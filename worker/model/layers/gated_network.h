// The dense feed-forward network: down(activation(gate x) * up x).
#pragma once

#include <memory>
#include <span>

#include "worker/model/layers/layer.h"

namespace reprise {

struct GatedNetworkConfig {
  TensorInfo gate, up, down;
  Activation activation = Activation::kSilu;

  int width() const { return gate.rows; }
};

std::shared_ptr<const FeedForwardSpec> MakeGatedNetwork(GatedNetworkConfig config);

// A rank's columns of one network, or of several of one shape, stacked as experts are.
struct GatedWeights {
  static StatusOr<GatedWeights> Load(WeightLoader& loader, const RankShare& share,
                                     std::span<const GatedNetworkConfig> networks,
                                     bool adaptable = false);

  std::unique_ptr<Weight> gate_and_up;  // Null on a rank with no columns.
  std::unique_ptr<Weight> down;
};

}  // namespace reprise
