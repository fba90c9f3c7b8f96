#pragma once

#include <memory>

#include "worker/model/decoder_pass.h"
#include "worker/model/model.h"

namespace reprise {

// A decoder's weights on one backend, and the runners that use them.
class DecoderModel final : public Model {
 public:
  DecoderModel(Backend& backend, DecoderWeights weights, int vocabulary)
      : backend_(backend), weights_(std::move(weights)), vocabulary_(vocabulary) {}

  ModelTraits traits() const override;
  int64_t FixedBytes(const RunnerLimits& limits) const override;
  int64_t PageBytes(int page_tokens) const override;
  StatusOr<std::unique_ptr<Runner>> MakeRunner(const RunnerLimits& limits) override;

 private:
  class DecoderRunner;

  ProgramSpec SpecFor(const RunnerLimits& limits) const;
  // Points `memory` into one allocation at `base`, and returns its size. `base` may be null.
  int64_t LayOut(const RunnerLimits& limits, std::byte* base, DecoderMemory& memory) const;

  Backend& backend_;
  const DecoderWeights weights_;
  const int vocabulary_;
};

}  // namespace reprise
