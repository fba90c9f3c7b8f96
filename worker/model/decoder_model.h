#pragma once

#include <memory>

#include "worker/model/decoder_pass.h"
#include "worker/model/model.h"

namespace reprise {

// A decoder, or one rank's shard of it, on one backend.
class DecoderModel final : public Model {
 public:
  // `communicator` is null for a whole decoder.
  DecoderModel(Backend& backend, Communicator* communicator, DecoderWeights weights, int vocabulary)
      : backend_(backend),
        communicator_(communicator),
        weights_(std::move(weights)),
        vocabulary_(vocabulary) {}

  ModelTraits traits() const override;
  int64_t FixedBytes(const RunnerLimits& limits) const override;
  int64_t PageBytes(int page_tokens) const override;
  StatusOr<std::unique_ptr<Runner>> MakeRunner(const RunnerLimits& limits) override;

 private:
  class DecoderRunner;

  int ranks() const { return communicator_ != nullptr ? communicator_->ranks() : 1; }
  int logit_columns() const { return ranks() * weights_.shard.vocabulary.size(); }
  ProgramSpec SpecFor(const RunnerLimits& limits) const;
  ProgramSpec MtpSpecFor(const RunnerLimits& limits) const;
  // Points `memory` into one allocation at `base`, and returns its size. `base` may be null.
  int64_t LayOut(const RunnerLimits& limits, std::byte* base, DecoderMemory& memory) const;

  Backend& backend_;
  Communicator* const communicator_;
  const DecoderWeights weights_;
  const int vocabulary_;
};

}  // namespace reprise
