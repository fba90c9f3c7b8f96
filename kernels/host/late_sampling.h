#pragma once

#include "kernels/host/forwarding_operations.h"

namespace reprise {

// The arguments of a step's last call to Sample.
struct SampleCall {
  Matrix<float> logits;
  const TokenId* token_log = nullptr;
};

// Runs a forward pass up to its last sampling, which has to wait for the step's masks.
class WithoutSampling final : public ForwardingOperations {
 public:
  using ForwardingOperations::ForwardingOperations;

  void Sample(Matrix<float> logits, int first_output, const TokenId* token_log) override {
    if (first_output > 0) return ForwardingOperations::Sample(logits, first_output, token_log);
    call_ = {logits, token_log};
  }

  // Its logits have no rows if the pass did not sample.
  const SampleCall& call() const { return call_; }

 private:
  SampleCall call_;
};

}  // namespace reprise
