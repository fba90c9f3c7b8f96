// A mixture of experts. Every rank holds a part of every expert, so no token travels.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "worker/model/layers/gated_network.h"

namespace reprise {

struct ExpertMixtureConfig {
  struct Biases {
    TensorInfo gate, up, down;
  };

  Routing routing;
  TensorInfo router;
  std::optional<TensorInfo> router_bias;
  std::optional<TensorInfo> expert_scales;  // Each multiplies the weight of its expert.
  // With it, the router reads the residual stream's rows through this norm, and not the experts'.
  std::optional<NormSpec> router_norm;
  // Called as needed, since a model may have a hundred thousand. All have one shape.
  std::function<GatedNetworkConfig(int)> expert;
  std::function<Biases(int)> biases;  // May be empty.
  // The tensors under which a checkpoint may stack them instead. Biases add "_bias" to these names.
  std::string gate_and_up_stack, down_stack;
  StackOrder stack_order = StackOrder::kInTurn;
  std::shared_ptr<const FeedForwardSpec> shared;  // Every token goes through it too. May be null.
};

std::shared_ptr<const FeedForwardSpec> MakeExpertMixture(ExpertMixtureConfig config);

}  // namespace reprise
