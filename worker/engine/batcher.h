#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/constraint/mask_maker.h"
#include "worker/engine/admission.h"
#include "worker/engine/row_budget.h"
#include "worker/engine/sequence.h"

namespace reprise {

// Keeps the sequences in order of service, and decides what each step runs. It touches no clock,
// no thread but through its masks, and no device but through its drafter: steps go out and picks
// come back as plain data.
class Batcher {
 public:
  // These outlive the batcher. `tiers` and `drafter` may be null.
  Batcher(const EngineOptions& options, PagePool& pool, MaskMaker& masks, LowerTiers* tiers,
          Drafter* drafter)
      : options_(options),
        pool_(pool),
        masks_(masks),
        tiers_(tiers),
        drafter_(drafter),
        admission_(order_, pool, options.grid.tables(), options.slots, report_.counters) {}

  // Queues a valid request, or ends it with RESOURCE_EXHAUSTED.
  void Add(Request request);
  // Reports the end of a request that was never added.
  void Refuse(RequestId id, const Status& reason);
  // Ends a request with `reason`, unless it has ended. Its rows in flight will be ignored.
  void Cancel(RequestId id, const Status& reason);
  void CancelAll(const Status& reason);
  // The tenants' present requests offer the cache nothing more.
  void StopCaching(const TenantSet& tenants);

  // The next step, if there is one to run. It may follow one step in flight, which has no drafts;
  // then nobody is preempted, and a step that needs a preemption, or the device for its drafts, is
  // put off. Fails only if the drafter does.
  StatusOr<std::optional<Step>> Plan(bool step_in_flight);
  // Learns which drafts a step runs, if a drafter on the device makes them. It comes straight after
  // the step's launch, so that the device does not wait for it.
  Status CompleteDrafts(Step& step);
  // Writes the masks of a step, once all before it are settled and before another is planned.
  void MakeMasks(Step& step, std::span<uint32_t> masks);
  // Steps are settled in the order in which they were planned.
  void Settle(const Step& step, std::span<const Pick> picks);

  // Those that have not ended. Plan slides their window pages.
  std::span<Sequence* const> live() const { return order_; }
  // Sequences that have ended. They hold their pages until they are released.
  std::span<const std::unique_ptr<Sequence>> ended() const { return ended_; }
  void ReleaseEnded();

  // The updates since the last call, the load and the counters.
  Report Collect();
  // Every sequence's pages, one after another.
  std::vector<int32_t> HeldPages() const;

  bool has_updates() const { return !report_.updates.empty(); }
  bool empty() const { return order_.empty() && ended_.empty() && !has_updates(); }

 private:
  void Enqueue(Sequence* sequence);
  void Retire(Sequence* sequence);
  int CountRunning() const;

  void ResumeAdmitted();
  int MostDrafts() const;  // For each sequence of the next step.
  bool DraftsNeedDevice() const;
  Status PlanDecodes(Step& step);
  void PlanPrefills(Step& step);

  const EngineOptions& options_;
  PagePool& pool_;
  MaskMaker& masks_;
  LowerTiers* const tiers_;
  Drafter* const drafter_;
  absl::flat_hash_map<RequestId, std::unique_ptr<Sequence>> sequences_;
  // The order of service, of running and waiting sequences alike: of a tenant's, the first is
  // admitted and prefilled first, and preempted last. Those that give way come after all others.
  std::vector<Sequence*> order_;
  std::vector<std::unique_ptr<Sequence>> ended_;
  Report report_;
  Admission admission_;
  PrefillTurns prefill_turns_;
  RecentCompany company_;
};

}  // namespace reprise
