// A feed-forward network whose result each row weighs for itself: sigmoid(gate x) * network(x).
#pragma once

#include <memory>

#include "worker/model/layers/layer.h"

namespace reprise {

// `gate` has one row. It weighs each slice's part, so the pass must keep those apart, as a mixture
// of experts does for its shared network.
std::shared_ptr<const FeedForwardSpec> MakeWeighedNetwork(
    TensorInfo gate, std::shared_ptr<const FeedForwardSpec> network);

}  // namespace reprise
