#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "worker/model/model.h"

namespace reprise {

// One sequence's call for a guess. The spans are valid during the call alone.
struct DraftRequest {
  uint64_t sequence = 0;            // Names it for as long as it lives.
  std::span<const TokenId> tokens;  // Only grows from one request to the next.
  int count = 0;                    // At least 1.

  // The rest is for a drafter that runs on the device. The pages hold the rows of all but the last
  // token. That token's slot may be overwritten, and so may the `room` after it.
  int room = 0;  // At least `count`.
  std::span<const int32_t> pages;
  // How the model will pick, as in StepOutput.
  int reply_start = 0;
  SamplingParams sampling;
  std::span<const LogitBias> biases;
};

// Ids of the vocabulary that may follow a request's tokens: its `count`, or fewer.
using Guess = std::vector<TokenId>;

// Guesses how an engine's sequences go on. A guess is kept only if it equals the model's own pick,
// so a drafter changes the speed and never the answer.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // If so it is called only while no step is in flight, and only as often as its guesses pay.
  virtual bool runs_on_device() const { return false; }

  // One guess for each request. Fails only if the device does. A drafter on the device need not
  // wait for it, and may give kLoggedToken for each token.
  virtual StatusOr<std::vector<Guess>> Propose(std::span<const DraftRequest> requests) = 0;

  // For such a drafter, once after each Propose and before the runner is awaited: waits for those
  // tokens, and writes them into what Propose returned.
  virtual Status Complete(std::span<Guess> /*guesses*/) { return OkStatus(); }

  // The sequence has ended.
  virtual void Forget(uint64_t /*sequence*/) {}
};

// The runner is the engine's, and outlives the drafter.
using DrafterFactory = std::function<std::unique_ptr<Drafter>(Runner&)>;

}  // namespace reprise
