// A mixture of experts. Every rank holds a part of every expert, so no token travels.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "worker/model/layers/gated_network.h"

namespace reprise {

struct ExpertMixtureConfig {
  Routing routing;
  TensorInfo router;
  std::optional<TensorInfo> router_bias;
  // Called as needed, since a model may have a hundred thousand. All have one shape.
  std::function<GatedNetworkConfig(int)> expert;
  // The tensors under which a checkpoint may stack them instead.
  std::string gate_and_up_stack, down_stack;
  std::shared_ptr<const FeedForwardSpec> shared;  // Every token goes through it too. May be null.
};

std::shared_ptr<const FeedForwardSpec> MakeExpertMixture(ExpertMixtureConfig config);

}  // namespace reprise
