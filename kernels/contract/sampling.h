// Picking tokens from logits.
#pragma once

#include <array>
#include <cstdint>

#include "common/base/token.h"
#include "kernels/contract/tensor.h"
#include "kernels/numerics/sampling.h"

namespace reprise {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 1024;  // For one output.

struct LogitBias {
  TokenId id = 0;
  float bias = 0;
};

struct TokenLogprob {
  TokenId id = 0;
  float logprob = 0;
};

// The result for one StepOutput.
struct Pick {
  uint64_t logits_hash = 0;
  TokenId token = 0;
  // False if a logit or a score was NaN or infinite. Then `token` is 0 and the rest is unspecified.
  bool finite = true;
  // The rest is set only when the output asks for log-probabilities.
  float logprob = 0;
  int32_t top_count = 0;                            // min(top_logprobs, vocabulary)
  std::array<TokenLogprob, kMaxTopLogprobs> top{};  // By falling logit, then rising id.
  int32_t rank = 0;  // Of a given token: its place in that order, from 1.
};

class SamplingOperations {
 public:
  virtual ~SamplingOperations() = default;

  // Makes the picks of the outputs from `first_output` on, one for each row of `logits`, as
  // kernels/numerics/sampling.h defines. Leaves `logits` as it is. The call for output 0 is the
  // last operation of a pass, and a program may put it off until the masks have come.
  virtual void Sample(Matrix<float> logits, int first_output, const TokenId* token_log) = 0;
};

}  // namespace reprise
