#pragma once

#include "kernels/host/forwarding_operations.h"

namespace reprise {

// The arguments of a step's call to Sample.
struct SampleCall {
  Matrix<float> logits;
  const TokenId* token_log = nullptr;
};

// Runs a forward pass up to its sampling, which has to wait for the step's masks.
class WithoutSampling final : public ForwardingOperations {
 public:
  using ForwardingOperations::ForwardingOperations;

  void Sample(Matrix<float> logits, const TokenId* token_log) override {
    call_ = {logits, token_log};
  }

  // Its logits have no rows if the pass did not sample.
  const SampleCall& call() const { return call_; }

 private:
  SampleCall call_;
};

}  // namespace reprise
