#include "kernels/host/host_program.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "kernels/host/late_sampling.h"

namespace reprise {
namespace {

class TimedOperations final : public ForwardingOperations {
 public:
  TimedOperations(Operations& operations, std::vector<OperationTime>& times)
      : ForwardingOperations(operations), times_(times) {}

 private:
  void Forward(std::string_view name, absl::FunctionRef<void()> operation) override {
    const auto start = std::chrono::steady_clock::now();
    operation();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    auto total = std::ranges::find(times_, name, &OperationTime::name);
    if (total == times_.end()) total = times_.insert(total, {std::string(name)});
    ++total->calls;
    total->seconds += taken.count();
  }

  std::vector<OperationTime>& times_;
};

class HostProgram final : public Program {
 public:
  HostProgram(std::unique_ptr<HostOperations> operations, ForwardPass forward)
      : operations_(std::move(operations)),
        forward_(std::move(forward)),
        timed_(*operations_, launched_times_) {}

  Status Launch(const StepPlan& plan) override {
    if (std::ssize(unawaited_) >= kMaxStepsInFlight) {
      return Internal("{} steps are in flight already", unawaited_.size());
    }
    if (masks_owed_ > 0) return Internal("the step before lacks its masks");
    RETURN_IF_ERROR(CheckPlan(plan, operations_->spec(), operations_->outputs()));
    plan_ = plan;
    operations_->Begin(plan_);
    WithoutSampling pass(Watched());
    forward_(pass);
    sample_ = pass.call();
    masks_owed_ = CountMasks(plan);
    if (masks_owed_ == 0) Finish();
    return OkStatus();
  }

  Status SupplyMasks(std::span<const uint32_t> masks) override {
    RETURN_IF_ERROR(CheckMasks(masks, masks_owed_, operations_->spec().vocabulary));
    masks_owed_ = 0;
    operations_->SetMasks(masks);
    Finish();
    return OkStatus();
  }

  StatusOr<std::vector<Pick>> Await() override {
    if (unawaited_.empty()) {
      return masks_owed_ > 0 ? Internal("the step lacks its masks")
                             : Internal("no step is in flight");
    }
    FinishedStep step = std::move(unawaited_.front());
    unawaited_.pop_front();
    awaited_times_ = std::move(step.times_so_far);
    return std::move(step.picks);
  }

  std::vector<OperationTime> Profile() const override { return awaited_times_; }

 private:
  struct FinishedStep {
    std::vector<Pick> picks;
    std::vector<OperationTime> times_so_far;
  };

  Operations& Watched() {
    if (operations_->spec().profile) return timed_;
    return *operations_;
  }

  void Finish() {
    if (sample_.logits.rows > 0) Watched().Sample(sample_.logits, 0, sample_.token_log);
    if (TokenId* const log = operations_->spec().pick_log) operations_->LogPicks(log);
    unawaited_.push_back({operations_->picks(), launched_times_});
  }

  std::unique_ptr<HostOperations> operations_;
  ForwardPass forward_;
  StepPlan plan_;  // These three are of the step last launched.
  SampleCall sample_;
  int masks_owed_ = 0;
  std::deque<FinishedStep> unawaited_;
  std::vector<OperationTime> launched_times_;
  std::vector<OperationTime> awaited_times_;
  TimedOperations timed_;
};

}  // namespace

std::unique_ptr<Program> MakeHostProgram(std::unique_ptr<HostOperations> operations,
                                         ForwardPass forward) {
  return std::make_unique<HostProgram>(std::move(operations), std::move(forward));
}

}  // namespace reprise
