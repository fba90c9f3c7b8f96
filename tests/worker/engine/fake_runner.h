#pragma once

#include <deque>
#include <vector>

#include "worker/engine/request.h"
#include "worker/model/model.h"

namespace reprise {

// A toy model over a real paged cache. A row is a hash of its token and of every earlier row, read
// through the page table, so any wrong, stale or missing row changes all that follows.
//
// Its copies happen as late as the contract allows, some polls after they were started.
class FakeRunner final : public Runner, private Copier {
 public:
  static inline const ModelTraits kTraits = {
      .layers = 1, .vocabulary = 1000, .max_context = 1 << 20};
  // The logits of a row with this token are not finite. It is never picked.
  static constexpr TokenId kPoison = 999;
  // With this choice index, the reply mostly repeats a short cycle of tokens.
  static constexpr uint32_t kLoopingChoice = 7;
  // With a state, so many pages of 16 tokens hold the recent rows.
  static constexpr int kRecentPages = kRecentRows / 16;

  // With `drafter_state`, each page also has a word for a drafter. A step fails if one is wrong.
  // Each window table has a row for each row too, and a step fails if one in a window is wrong.
  // Each page of a state has the sum of the rows before it, which is checked like the recent rows.
  explicit FakeRunner(const RunnerLimits& limits, bool drafter_state = false,
                      const CacheGrid& grid = {});

  ModelTraits traits() const;

  // The next `count` picks for a request, worked out with no pages and no steps. Under a mask, the
  // pick is the next id from there that is allowed, going round.
  static std::vector<Pick> Expected(const Request& request, int count);

  Status Launch(const StepPlan& plan) override;
  Status SupplyMasks(std::span<const uint32_t> masks) override;
  StatusOr<std::vector<Pick>> Await() override;
  std::vector<OperationTime> Profile() const override { return {}; }
  StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) override;
  StatusOr<std::vector<float>> ReadLogits(int) override { return Unimplemented("no logits"); }

  StatusOr<std::vector<PageRegion>> PageRegions() const override;

  // While it is held, no copy finishes.
  void HoldCopies(bool held) { copies_held_ = held; }
  void FailFromNowOn() { failed_ = true; }
  const std::vector<StepPlan>& plans() const { return plans_; }
  int steps_in_flight() const { return results_.size(); }

 private:
  StatusOr<Buffer> AllocatePinned(int64_t bytes) override;
  StatusOr<std::unique_ptr<CopyQueue>> MakeCopyQueue(CopyDirection direction) override;

  Status RunWindows(const StepPlan& plan, const StepSequence& sequence);
  Status RunStates(const StepPlan& plan, const StepSequence& sequence, const StateRun& run);

  const ProgramSpec spec_;
  const WindowTables windows_;
  std::vector<uint64_t> cache_;          // [page][slot]
  std::vector<uint64_t> drafter_state_;  // [page], or empty. The complement of its last row.
  std::vector<StepPlan> plans_;
  std::vector<Pick> last_picks_;
  std::deque<std::vector<Pick>> results_;
  int masks_owed_ = 0;
  bool failed_ = false;
  bool copies_held_ = false;
};

}  // namespace reprise
