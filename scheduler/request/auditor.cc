#include "scheduler/request/auditor.h"

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "scheduler/fleet/capabilities.h"
#include "scheduler/fleet/worker_client.h"
#include "scheduler/request/random_bits.h"

namespace reprise {

// What a worker made of a request.
struct AuditRun {
  std::vector<Auditor::Pick> picks;
  bool failed = false;  // The model gave no result.

  bool Gives(const std::vector<Auditor::Pick>& expected) const {
    return !failed && picks == expected;
  }
};

namespace {

constexpr int kMostOpenCases = 64;
constexpr absl::Duration kAuditRunTimeout = absl::Minutes(5);
// Until the fleet has heard of one drain, it cannot say whether another would leave it empty.
constexpr absl::Duration kTimeToHearOfADrain = absl::Seconds(5);

using WorkerPointer = std::shared_ptr<const RemoteWorker>;

// `then` gets an error if the run says nothing of the worker's arithmetic.
void RunAudit(const RemoteWorker& worker, v1::WorkerGenerateRequest request,
              std::function<void(StatusOr<AuditRun>)> then) {
  request.set_audit(true);
  const auto run = std::make_shared<AuditRun>();
  const auto on_message = [run](const v1::WorkerGenerateResponse& message) {
    for (const v1::GeneratedToken& token : message.picked().tokens()) {
      run->picks.push_back({token.id(), token.logits_hash()});
    }
    run->failed |= message.has_no_result();
    return true;
  };
  const auto on_end = [run, then = std::move(then)](const Status& status) {
    status.ok() || run->failed ? then(std::move(*run)) : then(status);
  };
  worker.client->Generate(request, kAuditRunTimeout, {.on_message = on_message, .on_end = on_end});
}

v1::WorkerGenerateRequest RequestToCheck(Auditor::Reply& reply) {
  v1::WorkerGenerateRequest request = std::move(reply.sent);
  request.set_check_from(request.generated_size());
  for (const Auditor::Pick& pick : reply.picks) request.add_generated(pick.id);
  request.set_max_tokens(request.generated_size());
  request.clear_tenant();
  request.clear_tenant_weight();
  request.clear_prefix_source();
  request.clear_score_from();
  request.clear_top_logprobs();
  return request;
}

}  // namespace

// The audit of what one worker picked. Its calls keep it alive, and it is counted after the last.
class Auditor::Case : public std::enable_shared_from_this<Case> {
 public:
  Case(Auditor& auditor, Reply reply)
      : auditor_(auditor),
        author_(reply.worker),
        prefix_source_(reply.sent.prefix_source().address()),
        sent_at_(reply.sent_at),
        recall_unix_ms_(reply.recall_unix_ms),
        foreign_kv_(reply.foreign_kv),
        request_(RequestToCheck(reply)),
        first_(std::move(reply.picks)) {}
  Case(const Case&) = delete;
  Case& operator=(const Case&) = delete;
  ~Case() {
    auditor_.metrics_.CountAudit(outcome_);
    --auditor_.open_cases_;
  }

  void Start() { Run(&Case::OnSecond); }

 private:
  // Takes a run and the worker that made it, which is null if none was able.
  using Step = void (Case::*)(const WorkerPointer&, const StatusOr<AuditRun>&);

  // A worker that cannot make the run, as for want of the adapter, leaves it to the next.
  void Run(Step then) {
    const WorkerPointer worker = ChooseWorker();
    if (worker == nullptr) return (this->*then)(nullptr, Unavailable("no worker is able"));
    asked_.push_back(worker);
    RunAudit(*worker, request_, [self = shared_from_this(), worker, then](const auto& run) {
      if (run.ok() || worker == self->author_ || absl::IsDeadlineExceeded(run.status())) {
        return std::invoke(then, *self, worker, run);
      }
      self->Run(then);
    });
  }

  // Any other that is able and has not been asked, or else the author. Null if that is not able.
  WorkerPointer ChooseWorker() const {
    std::vector<WorkerPointer> able = auditor_.fleet_.PeersOf(*author_);
    std::erase_if(able, [&](const WorkerPointer& worker) {
      return (CapabilitiesNeededBy(request_) & ~CapabilitiesOf(worker->description)).any() ||
             worker->description.max_context() < request_.prompt_size() + request_.generated_size();
    });
    const bool is_author_able = std::ranges::count(able, author_) > 0;
    std::erase_if(able, [&](const WorkerPointer& worker) {
      return worker == author_ || std::ranges::count(asked_, worker) > 0;
    });
    if (able.empty()) return is_author_able ? author_ : nullptr;
    return able[SecureRandomBits() % able.size()];
  }

  void OnSecond(const WorkerPointer& checker, const StatusOr<AuditRun>& second) {
    if (!second.ok()) return;
    checker_ = checker;
    if (second->Gives(first_)) {
      outcome_ = Metrics::Audit::kHeld;
      // A lasting fault agrees with itself.
      if (checker_ == author_) AskKnownAnswer(author_);
      return;
    }
    outcome_ = Metrics::Audit::kMismatch;
    LogError("an audit differs from its reply", {{"request_id", request_.request_id()},
                                                 {"worker", author_->address},
                                                 {"prefix_source", prefix_source_},
                                                 {"checked_by", checker_->address}});
    if (foreign_kv_) RecallUnlessRecent();
    second_ = *second;
    Run(&Case::OnThird);
  }

  void OnThird(const WorkerPointer& arbiter, const StatusOr<AuditRun>& third) {
    if (third.ok() && !second_.failed && third->Gives(second_.picks)) {
      RecallUnlessRecent();
      const bool is_repeated = NoteWrongReply();
      if (foreign_kv_ && !is_repeated) return arbiter == author_ ? void() : RunOnAuthor();
      // No other worker could make a run, so none could stand in for it.
      if (checker_ == author_ && arbiter == author_) return AskKnownAnswer(author_);
      return Blame(author_, foreign_kv_
                                ? "it has given wrong replies before and after a recall"
                                : "two runs are against its reply, which used only KV of its own");
    }
    if (third.ok() && third->Gives(first_) && arbiter != author_) {
      return Blame(checker_, "two runs of three are against it");
    }
    // Each of two workers stands by its own answer, or all three answers differ.
    AskKnownAnswer(author_);
    if (checker_ != author_) AskKnownAnswer(checker_);
  }

  // Another's KV may have misled it, so it answers only for what it computes without the cache.
  void RunOnAuthor() {
    RunAudit(*author_, request_, [self = shared_from_this()](const auto& run) {
      if (run.ok() && !run->Gives(self->second_.picks))
        self->Blame(self->author_, "two runs are against its own, which used no cache");
    });
  }

  // A run without the cache is a prefill, so it clears a worker whose fault is in decode or a tier.
  bool NoteWrongReply() const {
    absl::MutexLock lock(&auditor_.mutex_);
    return auditor_.faults_.NoteWrongReply(author_->id, recall_unix_ms_, sent_at_);
  }

  // The cause may stay in service and be found again, so these recalls grow ever rarer.
  void RecallUnlessRecent() const {
    absl::MutexLock lock(&auditor_.mutex_);
    const absl::Time now = absl::Now();
    if (Recall(std::min(sent_at_, now - auditor_.faults_.RecallPause(now)))) {
      auditor_.faults_.NoteRecall(now);
    }
  }

  // Many open audits may blame one worker, which has made no chunk since the first did.
  void RecallOnceFor(WorkerId faulty) const {
    absl::MutexLock lock(&auditor_.mutex_);
    if (auditor_.faults_.NoteOut(faulty, sent_at_, absl::Now())) Recall(absl::InfiniteFuture());
  }

  // Does nothing, and returns false, if the caches have been recalled after `since`.
  bool Recall(absl::Time since) const {
    if (!auditor_.fleet_.OrderRecall(since, absl::Now())) return false;
    LogWarning("recalling all cached KV", {{"request_id", request_.request_id()}});
    auditor_.metrics_.CountRecall();
    return true;
  }

  // A fault in the software could make any worker look guilty, so the last needs more proof.
  void Blame(const WorkerPointer& worker, std::string_view proof) {
    const bool is_out = worker->draining || HasLeft(*worker);
    is_out || auditor_.CanSpare(*worker) ? Drain(worker, proof) : AskKnownAnswer(worker);
  }

  bool HasLeft(const RemoteWorker& worker) const { return !auditor_.fleet_.StatusOf(worker.id); }

  void AskKnownAnswer(const WorkerPointer& worker) {
    const v1::KnownAnswer& known = worker->description.known_answer();
    if (known.prompt_size() != known.logits_hashes_size() + 1) return;
    v1::WorkerGenerateRequest request;
    request.set_request_id(request_.request_id());
    request.set_fingerprint(worker->description.fingerprint());
    *request.mutable_prompt() = known.prompt();
    request.set_score_from(1);
    request.mutable_sampling()->set_repetition_penalty(1);
    std::vector<Pick> expected(known.logits_hashes_size());
    for (int i = 0; i < known.logits_hashes_size(); ++i)
      expected[i] = {known.prompt(i + 1), known.logits_hashes(i)};
    RunAudit(*worker, request, [self = shared_from_this(), worker, expected](const auto& run) {
      if (run.ok() && !run->Gives(expected))
        self->Drain(worker, "it no longer gives the answer that it gave as it started");
    });
  }

  // One that is draining already needs the order too, to stop its replies and keep its chunks.
  void Drain(const WorkerPointer& worker, std::string_view proof) {
    outcome_ = Metrics::Audit::kMismatch;
    // Another process may have its address by now.
    if (HasLeft(*worker)) {
      LogError(
          "a faulty worker has left",
          {{"request_id", request_.request_id()}, {"worker", worker->address}, {"reason", proof}});
      return RecallOnceFor(worker->id);
    }
    LogError(
        "draining a faulty worker",
        {{"request_id", request_.request_id()}, {"worker", worker->address}, {"reason", proof}});
    auditor_.metrics_.CountFaultyWorker();
    v1::DrainRequest request;
    request.set_faulty(true);
    worker->client->Drain(request, [self = shared_from_this(), id = worker->id,
                                    address = worker->address](const auto& response) {
      // Only now has it stopped making chunks and giving them away.
      if (response.ok()) return self->RecallOnceFor(id);
      self->RecallUnlessRecent();
      LogError("a faulty worker was not drained",
               {{"worker", address}, {"error", response.status()}});
    });
  }

  Auditor& auditor_;
  const WorkerPointer author_;
  const std::string prefix_source_;  // The peer that it was told to fetch KV from, if any.
  const absl::Time sent_at_;
  const int64_t recall_unix_ms_;
  const bool foreign_kv_;
  const v1::WorkerGenerateRequest request_;
  const std::vector<Pick> first_;
  std::vector<WorkerPointer> asked_;
  WorkerPointer checker_;
  AuditRun second_;
  std::atomic<Metrics::Audit> outcome_ = Metrics::Audit::kSkipped;
};

bool Auditor::Draw() const {
  return rate_ > 0 && static_cast<double>(SecureRandomBits() >> 11) * 0x1p-53 < rate_;
}

void Auditor::Audit(Reply reply) {
  const auto audit = std::make_shared<Case>(*this, std::move(reply));
  if (++open_cases_ <= kMostOpenCases) audit->Start();
}

bool Auditor::CanSpare(const RemoteWorker& worker) {
  const bool has_peer = std::ranges::any_of(
      fleet_.PeersOf(worker), [&](const WorkerPointer& peer) { return peer.get() != &worker; });
  const absl::Time now = absl::Now();
  absl::MutexLock lock(&mutex_);
  if (!has_peer || now - last_spared_ < kTimeToHearOfADrain) return false;
  last_spared_ = now;
  return true;
}

}  // namespace reprise
