#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/request/reply_assembler.h"
#include "scheduler/request/request_path.h"

namespace reprise {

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
             std::shared_ptr<ReplyStream> stream);

  void Start();

 private:
  Status Check() const;
  void Admit();
  Status Prepare();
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
  void Fail(const Status& error);

  // The prompt and the reply so far.
  int Length() const;
  Quotas::Remainder Remainder() const;
  Status NoWorker() const;
  void ReleaseLease();
  // Gives back all that the request holds, and accounts for it. It comes before the last message,
  // so that a client that sends its next request at once finds its quota free.
  void Close(const Status& outcome);

  const RequestPath& path_;
  const Caller caller_;
  v1::GenerateRequest request_;
  const std::shared_ptr<ReplyStream> stream_;
  const std::string id_;
  const absl::Time arrived_at_;
  std::unique_ptr<Quotas::Pass> pass_;

  // Set by Prepare.
  Target target_;
  Metrics::Latencies latencies_;
  absl::CivilDay date_;
  std::string date_read_;  // Empty unless the chat template read `date_`.
  v1::WorkerGenerateRequest resolved_;
  int max_tokens_ = 0;  // A worker is asked for no more of them than it can hold.
  std::shared_ptr<const PromptKeys> keys_;
  std::optional<ReplyAssembler> reply_;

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
