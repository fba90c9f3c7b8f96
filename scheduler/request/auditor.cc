#include "scheduler/request/auditor.h"

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "scheduler/fleet/capabilities.h"
#include "scheduler/fleet/worker_client.h"
#include "scheduler/request/random_bits.h"

namespace reprise {

// What a worker made of a request.
struct AuditRun {
  std::vector<Auditor::Pick> picks;
  bool failed = false;  // As when its logits are not finite.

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

// `then` gets nothing if the run did not take place.
void RunAudit(const RemoteWorker& worker, v1::WorkerGenerateRequest request,
              std::function<void(std::optional<AuditRun>)> then) {
  request.set_audit(true);
  const auto run = std::make_shared<AuditRun>();
  const auto on_message = [run](const v1::WorkerGenerateResponse& message) {
    for (const v1::GeneratedToken& token : message.picked().tokens()) {
      run->picks.push_back({token.id(), token.logits_hash()});
    }
    return true;
  };
  const auto on_end = [run, then = std::move(then)](const Status& status) {
    run->failed = absl::IsInternal(status);
    then(status.ok() || run->failed ? std::optional(std::move(*run)) : std::nullopt);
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

// The audit of one reply. Its calls to workers keep it alive, and it is counted when they are over.
class Auditor::Case : public std::enable_shared_from_this<Case> {
 public:
  Case(Auditor& auditor, Reply reply)
      : auditor_(auditor),
        author_(reply.worker),
        request_(RequestToCheck(reply)),
        first_(std::move(reply.picks)) {}
  Case(const Case&) = delete;
  Case& operator=(const Case&) = delete;
  ~Case() {
    auditor_.metrics_.CountAudit(outcome_);
    --auditor_.open_cases_;
  }

  void Start() {
    checker_ = ChooseWorker({author_.get()});
    if (checker_ != nullptr)
      RunAudit(*checker_, request_, std::bind_front(&Case::OnSecond, shared_from_this()));
  }

 private:
  // Any that is able and is none of `used`, or else the author. Null if that is not able either.
  WorkerPointer ChooseWorker(std::initializer_list<const RemoteWorker*> used) const {
    std::vector<WorkerPointer> able = auditor_.fleet_.PeersOf(*author_);
    std::erase_if(able, [&](const WorkerPointer& worker) {
      return (CapabilitiesNeededBy(request_) & ~CapabilitiesOf(worker->description)).any() ||
             worker->description.max_context() < request_.prompt_size() + request_.generated_size();
    });
    const bool is_author_able = std::ranges::count(able, author_) > 0;
    std::erase_if(able, [&](const WorkerPointer& worker) {
      return std::ranges::count(used, worker.get()) > 0;
    });
    if (able.empty()) return is_author_able ? author_ : nullptr;
    return able[SecureRandomBits() % able.size()];
  }

  void OnSecond(std::optional<AuditRun> second) {
    if (!second) return;
    if (second->Gives(first_)) {
      outcome_ = Metrics::Audit::kHeld;
      // A lasting fault agrees with itself.
      if (checker_ == author_) AskKnownAnswer(author_);
      return;
    }
    outcome_ = Metrics::Audit::kMismatch;
    LogError("an audit differs from its reply", {{"request_id", request_.request_id()},
                                                 {"worker", author_->address},
                                                 {"checked_by", checker_->address}});
    second_ = *std::move(second);
    arbiter_ = ChooseWorker({author_.get(), checker_.get()});
    if (arbiter_ == nullptr) return OnThird(std::nullopt);
    RunAudit(*arbiter_, request_, std::bind_front(&Case::OnThird, shared_from_this()));
  }

  void OnThird(const std::optional<AuditRun>& third) {
    if (third && !second_.failed && third->Gives(second_.picks)) return Blame(author_);
    if (third && third->Gives(first_) && arbiter_ != author_) return Blame(checker_);
    // Each of two workers stands by its own answer, or all three answers differ.
    AskKnownAnswer(author_);
    if (checker_ != author_) AskKnownAnswer(checker_);
  }

  // A fault in the software could make any worker look guilty, so the last needs more proof.
  void Blame(const WorkerPointer& worker) {
    auditor_.CanSpare(*worker) ? Drain(worker, "two runs of three are against it")
                               : AskKnownAnswer(worker);
  }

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
      if (run && !run->Gives(expected))
        self->Drain(worker, "it no longer gives the answer that it gave as it started");
    });
  }

  void Drain(const WorkerPointer& worker, std::string_view proof) {
    outcome_ = Metrics::Audit::kMismatch;
    if (worker->draining) return;
    LogError(
        "draining a faulty worker",
        {{"request_id", request_.request_id()}, {"worker", worker->address}, {"reason", proof}});
    auditor_.metrics_.CountFaultyWorker();
    v1::DrainRequest request;
    request.set_faulty(true);
    worker->client->Drain(request, [address = worker->address](const auto& response) {
      if (response.ok()) return;
      LogError("a faulty worker was not drained",
               {{"worker", address}, {"error", response.status()}});
    });
  }

  Auditor& auditor_;
  const WorkerPointer author_;
  const v1::WorkerGenerateRequest request_;
  const std::vector<Pick> first_;
  WorkerPointer checker_;
  AuditRun second_;
  WorkerPointer arbiter_;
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
