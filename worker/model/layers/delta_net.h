// Gated DeltaNet: a mixer that keeps a matrix for each head in place of a row for each token.
#pragma once

#include <memory>

#include "kernels/contract/delta.h"
#include "worker/model/layers/layer.h"

namespace reprise {

struct DeltaNetConfig {
  // Key head h has its rows of a projection from `first + h * stride` on.
  struct HeadRows {
    TensorInfo tensor;
    int first = 0;
    int stride = 0;
  };

  DeltaShape shape;  // Of the whole layer.
  HeadRows query, key, value, gate;
  HeadRows b, a;
  TensorInfo taps;  // Those of all queries, then of all keys, then of all values.
  TensorInfo log_rates, rate_biases;
  NormSpec norm;
};

std::shared_ptr<const MixerSpec> MakeDeltaNet(DeltaNetConfig config);

}  // namespace reprise
