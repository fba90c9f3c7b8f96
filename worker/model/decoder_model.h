#pragma once

#include <memory>

#include "worker/model/checkpoint.h"
#include "worker/model/decoder.h"
#include "worker/model/model.h"

namespace reprise {

// The Model of a decoder, or of one rank's share of it, on one backend.
class DecoderModel final : public Model {
 public:
  // `decoder` was loaded from `checkpoint` with `share`. `communicator` is null on one rank.
  DecoderModel(Backend& backend, Communicator* communicator, const Checkpoint& checkpoint,
               const RankShare& share, Decoder decoder);

  ModelTraits traits() const override { return traits_; }
  int64_t FixedBytes(const RunnerLimits& limits) const override;
  int64_t PageBytes(int page_tokens) const override { return layout_.PageBytes(page_tokens); }
  StatusOr<std::unique_ptr<Runner>> MakeRunner(const RunnerLimits& limits) override;

 private:
  class DecoderRunner;

  int WorkspaceRows(const RunnerLimits& limits) const;
  int64_t InboxBytes(const RunnerLimits& limits) const;
  int64_t LogitBytes(const RunnerLimits& limits) const;
  int64_t DraftLogitBytes(const RunnerLimits& limits) const;
  ProgramSpec SpecFor(const RunnerLimits& limits) const;
  ProgramSpec DraftSpecFor(const RunnerLimits& limits) const;

  Backend& backend_;
  Communicator* const communicator_;
  const RankShare share_;
  const Decoder decoder_;
  const ModelTraits traits_;
  const CacheLayout layout_;
  Needs needs_;
};

}  // namespace reprise
