#include "worker/engine/engine.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/time/clock.h"
#include "kernels/contract/token_mask.h"

namespace reprise {
namespace {

// While there is nothing to do but wait for copies, the disk or a mask.
constexpr absl::Duration kPollInterval = absl::Microseconds(500);

bool HasDrafts(const Step& step) {
  return std::ranges::any_of(step.entries,
                             [](const StepEntry& entry) { return !entry.drafts.empty(); });
}

}  // namespace

Engine::Engine(Runner& runner, const ModelTraits& traits, std::string fingerprint,
               EngineOptions options, std::unique_ptr<LowerTiers> tiers)
    : runner_(runner),
      traits_(traits),
      options_(std::move(options)),
      tiers_(std::move(tiers)),
      drafter_(options_.make_drafter ? options_.make_drafter(runner) : nullptr),
      pool_(options_.pages, options_.grid.chunk_tokens, std::move(fingerprint)),
      mask_maker_(traits.vocabulary, options_.vocabulary, options_.mask_threads),
      batcher_(options_, pool_, mask_maker_, tiers_.get(), drafter_.get()) {
  REPRISE_CHECK(options_.grid.windows == traits.windows);
  REPRISE_CHECK(options_.grid.states == traits.states.Tables(options_.grid.chunk_tokens));
  REPRISE_CHECK(options_.grid.states.tables == 0 || options_.draft_tokens <= kMostDraftsWithState);
  REPRISE_CHECK(options_.pages >= options_.PagesFor(options_.max_context));
  REPRISE_CHECK(options_.pipeline_depth >= 1 && options_.pipeline_depth <= kMaxStepsInFlight);
  REPRISE_CHECK(!drafter_ || !traits.draft_head ||
                options_.draft_tokens <= traits.draft_head->most_drafts);
  if (tiers_) tiers_->Attach(pool_);
}

void Engine::TraceKv(std::function<void(KvTrace)> on_trace) {
  tracer_.emplace(runner_, traits_, options_.pages, options_.grid.chunk_tokens);
  on_trace_ = std::move(on_trace);
  if (tiers_) tiers_->WatchLoads([this](int32_t page) { tracer_->NoteRestore(page); });
}

void Engine::Submit(Request request) {
  Status status = health_;
  status.Update(Validate(request, traits_.vocabulary, options_.max_context));
  if (request.adapter) status.Update(request.adapter->CheckFits(options_.adapter_bytes));
  if (status.ok()) {
    batcher_.Add(std::move(request));
  } else {
    batcher_.Refuse(request.id, status);
  }
}

void Engine::Purge(const TenantSet& tenants, std::function<void(StatusOr<int>)> done) {
  batcher_.StopCaching(tenants);
  mask_maker_.Purge(tenants);
  int dropped = pool_.Purge(tenants);
  if (!tiers_) {
    done(dropped);
    return;
  }
  dropped += tiers_->Drop([&](const ChunkLabel& chunk) { return tenants.contains(chunk.tenant); });
  tiers_->WhenRemoved(tenants, [dropped, done = std::move(done)](const Status& status) {
    done(status.ok() ? StatusOr<int>(dropped) : status);
  });
}

void Engine::Export(const ChunkKey& key, std::string_view tenant, ImageReader reader) {
  REPRISE_CHECK(tiers_ != nullptr);
  tiers_->peers().Export(key, TagOf(tenant), std::move(reader));
  if (!health_.ok()) tiers_->peers().RefuseExports(health_);
}

void Engine::Expire(absl::Time cutoff) {
  pool_.Expire(cutoff);
  if (tiers_) tiers_->Drop([cutoff](const ChunkLabel& chunk) { return chunk.last_used < cutoff; });
}

bool Engine::idle() const {
  const bool tiers_idle = !tiers_ || !health_.ok() || tiers_->idle();
  return batcher_.empty() && !planned_ && in_flight_.empty() && tiers_idle;
}

Report Engine::Turn() {
  pool_.SetTime(absl::Now());
  if (health_.ok()) {
    if (const Status status = Advance(); !status.ok()) Fail(status);
  }
  Report report = batcher_.Collect();
  report.cache_changes = pool_.TakeChanges();
  if (tiers_) {
    std::ranges::copy(tiers_->TakeChanges(), std::back_inserter(report.cache_changes));
    report.counters.tiers = tiers_->counters();
  }
  report.health = health_;
  return report;
}

// With a pipeline, step N + 1 is planned and launched while step N runs, so the device never waits
// for the host. It takes the tokens that step N will pick straight from the device. Its masks
// do depend on those tokens, and are made in the next turn, while the device runs its forward pass.
Status Engine::Advance() {
  RETURN_IF_ERROR(SupplyMasks());
  RETURN_IF_ERROR(ReleaseEnded());  // Those cancelled since the last turn.
  if (!planned_) {
    RETURN_IF_ERROR(PumpTiers());
    RETURN_IF_ERROR(TraceRowsLeavingWindows());
    // After drafts, where a sequence goes on is not known until their step is settled.
    const bool may_plan = in_flight_.empty() || !HasDrafts(in_flight_.back());
    if (may_plan) {
      RETURN_IF_ERROR(adapters_.Place(batcher_.live()));
      ASSIGN_OR_RETURN(planned_, batcher_.Plan(!in_flight_.empty()));
    }
    RETURN_IF_ERROR(PumpTiers());
    // Admissions are reported without waiting for their first step.
    if (planned_ && batcher_.has_updates()) return OkStatus();
  }
  const bool launches = planned_.has_value();
  if (launches) RETURN_IF_ERROR(Launch());

  if (in_flight_.empty()) {
    if ((tiers_ && !tiers_->idle()) || mask_maker_.working_ahead()) absl::SleepFor(kPollInterval);
  } else if (!launches || std::ssize(in_flight_) == options_.pipeline_depth) {
    RETURN_IF_ERROR(SettleOldest());
  }
  return ReleaseEnded();
}

Status Engine::PumpTiers() { return tiers_ ? tiers_->Pump(absl::Now()) : OkStatus(); }

Status Engine::Launch() {
  if (in_flight_.empty()) oldest_began_ = absl::Now();
  Step& step = in_flight_.emplace_back(*std::exchange(planned_, std::nullopt));
  if (tracer_) tracer_->NoteLaunch(step);
  RETURN_IF_ERROR(runner_.Launch(step.plan));
  return batcher_.CompleteDrafts(step);
}

Status Engine::SupplyMasks() {
  if (in_flight_.empty() || in_flight_.front().masks_owed == 0) return OkStatus();
  Step& step = in_flight_.front();
  const size_t words = size_t{1} * step.masks_owed * MaskWords(traits_.vocabulary);
  masks_.resize(std::max(masks_.size(), words));
  const std::span<uint32_t> masks = std::span(masks_).first(words);
  batcher_.MakeMasks(step, masks);
  return runner_.SupplyMasks(masks);
}

Status Engine::SettleOldest() {
  RETURN_IF_ERROR(SupplyMasks());
  ASSIGN_OR_RETURN(const std::vector<Pick> picks, runner_.Await());
  const Step& step = in_flight_.front();
  const absl::Time began = std::exchange(oldest_began_, absl::Now());
  const int rows = step.plan.tokens.size();
  if (tiers_ && rows - std::ssize(picks) >= std::max(rows / 2, options_.grid.chunk_tokens)) {
    tiers_->NotePrefill(rows, oldest_began_ - began);
  }
  batcher_.Settle(step, picks);
  in_flight_.pop_front();
  return OkStatus();
}

void Engine::Fail(const Status& cause) {
  health_ = Unavailable("the worker's device has failed: {}", MessageOf(cause));
  if (tiers_) tiers_->peers().RefuseExports(health_);
  planned_.reset();
  in_flight_.clear();
  batcher_.CancelAll(health_);
  batcher_.ReleaseEnded();
}

Status Engine::TraceRowsLeavingWindows() {
  const auto slides = [](const Sequence* sequence) {
    return sequence->FirstChunkNeeded() > sequence->window_pages().first();
  };
  if (!tracer_ || std::ranges::none_of(batcher_.live(), slides)) return OkStatus();
  while (!in_flight_.empty()) RETURN_IF_ERROR(SettleOldest());
  for (const Sequence* sequence : batcher_.live()) {
    RETURN_IF_ERROR(tracer_->ReadBefore(*sequence, sequence->FirstChunkNeeded()));
  }
  return OkStatus();
}

Status Engine::ReleaseEnded() {
  if (tracer_ && !batcher_.ended().empty()) {
    while (!in_flight_.empty()) RETURN_IF_ERROR(SettleOldest());
    for (const std::unique_ptr<Sequence>& sequence : batcher_.ended()) {
      const Request& request = sequence->request();
      if (sequence->ending()->rows == 0 || request.warm_only || request.memory_only) {
        tracer_->Forget(*sequence);
        continue;
      }
      ASSIGN_OR_RETURN(KvTrace trace, tracer_->Read(*sequence));
      on_trace_(std::move(trace));
    }
  }
  batcher_.ReleaseEnded();
  return OkStatus();
}

}  // namespace reprise
