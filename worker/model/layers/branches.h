// Feed-forward networks side by side. Each has a norm of its input and one of its result, and the
// results are added.
#pragma once

#include <memory>
#include <vector>

#include "worker/model/layers/layer.h"

namespace reprise {

struct BranchSpec {
  NormSpec input_norm;
  std::shared_ptr<const FeedForwardSpec> network;
  NormSpec result_norm;
};

std::shared_ptr<const FeedForwardSpec> MakeBranches(std::vector<BranchSpec> branches);

}  // namespace reprise
