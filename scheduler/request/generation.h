#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/request/prompt_scores.h"
#include "scheduler/request/receipt_check.h"
#include "scheduler/request/reply_assembler.h"
#include "scheduler/request/request_path.h"

namespace reprise {

// What a Generation does in place of making a reply. At most one is set.
struct Errand {
  // Is scored as the end of the prompt, and alone. The request has `prompt_logprobs`, and 0
  // `max_tokens`.
  std::optional<v1::Continuation> continuation;
  // Stands for the request, which is empty. It has its verdict before the `finish` is written.
  std::shared_ptr<ReceiptCheck> check;
};

// Takes one request from its arrival to its last message:
//
//   Admit -> Prepare -> Begin -> Enqueue -> Run -> OnMessage... -> Complete or Fail
//                                   ^                 |
//                                   +---- OnEnd <-----+  after a Pause, or a lost or outgrown
//                                   worker
//
// Each step hands over to the next as its last act, so one thread at a time is inside and there is
// no lock. Whoever will take the next step keeps the object alive. A cancellation comes through the
// stream, and only makes that step come sooner.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(const RequestPath& path, Caller caller, v1::GenerateRequest request,
             std::shared_ptr<ReplyStream> stream, Errand errand = {});

  void Start();

 private:
  Status Check() const;
  void Admit();
  Status Prepare();
  // Sets `resolved_`, `reading_` and `start_`.
  StatusOr<ReplyParser> Resolve();
  Status AppendContinuation(std::vector<TokenId>& prompt);
  // Charges the prompt to the tenant's quota.
  void Begin();
  void Enqueue();
  void Run(std::optional<Fleet::Lease> lease);
  // Returns whether the worker should go on.
  bool OnMessage(const v1::WorkerGenerateResponse& message);
  void OnAdmitted(int cached_tokens);
  void OnPicked(const v1::WorkerGenerateResponse::Picked& picked);
  void OnEnd(const Status& status);
  void Move(const Status& status);
  // Waits for the tenant's quota to refill.
  void Pause();
  void Complete();
  void IssueReceipt(ReplyOutcome outcome);
  void AuditLatestPart();
  void Fail(const Status& error);

  // Whether it needs nothing more of any worker.
  bool IsDone() const;
  // The context that a worker must have, to get it any further.
  int ContextNeeded() const;
  int64_t BilledPromptTokens() const;
  Quotas::Remainder Remainder() const;
  Status NoWorker() const;
  void ReleaseLease();
  // Gives back all that the request holds, and accounts for it. It comes before the last message,
  // so that a client that sends its next request at once finds its quota free.
  void Close(const Status& outcome);

  const RequestPath& path_;
  const Caller caller_;
  v1::GenerateRequest request_;
  const Errand errand_;
  const std::shared_ptr<ReplyStream> stream_;
  const std::string id_;
  const absl::Time arrived_at_;
  std::unique_ptr<Quotas::Pass> pass_;

  // Set by Prepare.
  Target target_;
  Metrics::Latencies latencies_;
  absl::CivilDay date_;
  v1::Start start_;
  v1::WorkerGenerateRequest resolved_;
  int max_tokens_ = 0;  // A worker is asked for no more of them than it can hold.
  std::shared_ptr<const PromptKeys> keys_;
  int continuation_tokens_ = 0;
  std::optional<PromptScores> scores_;
  ReplyReading reading_;
  std::optional<ReplyAssembler> reply_;
  bool is_audited_ = false;
  Auditor::Reply unaudited_;  // If so, the latest worker's part of the reply.

  // The attempt on the present worker.
  std::optional<Fleet::Lease> lease_;
  int64_t computed_tokens_ = 0;
  bool prefilled_ = false;
  bool out_of_quota_ = false;

  std::vector<WorkerId> lost_workers_;
  int failures_ = 0;  // Of those, the ones that this request might have caused.
  Status last_error_;

  std::optional<absl::Time> admitted_at_;
  std::optional<absl::Time> first_token_at_;
  std::optional<absl::Time> last_token_at_;
  v1::Finish finish_;  // Filled in along the way.
  bool started_ = false;
  bool closed_ = false;
};

}  // namespace reprise
