#include "kernels/host/host_program.h"

#include <algorithm>
#include <chrono>
#include <deque>

namespace reprise {
namespace {

// Adds its own lifetime to the total of one operation.
class Stopwatch {
 public:
  Stopwatch(std::vector<OperationTime>& times, std::string_view name) {
    const auto found = std::ranges::find(times, name, &OperationTime::name);
    total_ = found != times.end() ? &*found : &times.emplace_back(OperationTime{std::string(name)});
  }
  ~Stopwatch() {
    ++total_->calls;
    total_->seconds += std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  OperationTime* total_;
  Clock::time_point start_ = Clock::now();
};

class TimedOperations final : public Operations {
 public:
  TimedOperations(Operations& inner, std::vector<OperationTime>& times)
      : inner_(inner), times_(times) {}

  int rows() const override { return inner_.rows(); }
  int outputs() const override { return inner_.outputs(); }
  void Embed(const Weight& table, TokenId first_token, TokenId* token_log,
             Matrix<Bf16> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.Embed(table, first_token, token_log, out);
  }
  void Normalize(Matrix<Bf16> x, const RmsNorm& norm, Matrix<Bf16> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.Normalize(x, norm, out);
  }
  void AddAndNormalize(Parts parts, Matrix<Bf16> residual, const RmsNorm& norm,
                       Matrix<Bf16> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.AddAndNormalize(parts, residual, norm, out);
  }
  void Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.Multiply(x, weight, out);
  }
  void MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* scratch,
                     Matrix<Bf16> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.MultiplyGated(x, weight, scratch, out);
  }
  Parts MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool may_add, Bf16* out) override {
    const Stopwatch watch(times_, __func__);
    return inner_.MultiplySliced(x, weight, may_add, out);
  }
  void MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.MultiplyLogits(x, weight, out);
  }
  void Route(Matrix<float> logits, Matrix<ExpertChoice> choices) override {
    const Stopwatch watch(times_, __func__);
    inner_.Route(logits, choices);
  }
  Parts MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> choices, const Experts& experts,
                        bool may_add, Bf16* out) override {
    const Stopwatch watch(times_, __func__);
    return inner_.MultiplyExperts(x, choices, experts, may_add, out);
  }
  void RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                      Bf16* layer_cache) override {
    const Stopwatch watch(times_, __func__);
    inner_.RotateAndStore(qkv, transform, layer_cache);
  }
  void Attend(Matrix<Bf16> qkv, const Bf16* layer_cache, Matrix<Bf16> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.Attend(qkv, layer_cache, out);
  }
  void GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.GatherOutputs(x, out);
  }
  void Exchange(Communicator& communicator, const Transfer& transfer) override {
    const Stopwatch watch(times_, __func__);
    inner_.Exchange(communicator, transfer);
  }
  void JoinColumns(Matrix<float> first, Matrix<float> out) override {
    const Stopwatch watch(times_, __func__);
    inner_.JoinColumns(first, out);
  }
  void Sample(Matrix<float> logits, const TokenId* token_log) override {
    const Stopwatch watch(times_, __func__);
    inner_.Sample(logits, token_log);
  }

 private:
  Operations& inner_;
  std::vector<OperationTime>& times_;
};

class HostProgram final : public Program {
 public:
  HostProgram(std::unique_ptr<HostOperations> operations, ForwardPass forward)
      : operations_(std::move(operations)), forward_(std::move(forward)) {}

  Status Launch(const StepPlan& plan) override {
    if (std::ssize(unawaited_) >= kMaxStepsInFlight) {
      return Internal("{} steps are in flight already", unawaited_.size());
    }
    RETURN_IF_ERROR(CheckPlan(plan, operations_->spec(), operations_->outputs()));
    operations_->Begin(plan);
    if (operations_->spec().profile) {
      TimedOperations timed(*operations_, launched_times_);
      forward_(timed);
    } else {
      forward_(*operations_);
    }
    unawaited_.push_back({operations_->picks(), launched_times_});
    return OkStatus();
  }

  StatusOr<std::vector<Pick>> Await() override {
    if (unawaited_.empty()) return Internal("no step is in flight");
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

  std::unique_ptr<HostOperations> operations_;
  ForwardPass forward_;
  std::deque<FinishedStep> unawaited_;
  std::vector<OperationTime> launched_times_;
  std::vector<OperationTime> awaited_times_;
};

}  // namespace

std::unique_ptr<Program> MakeHostProgram(std::unique_ptr<HostOperations> operations,
                                         ForwardPass forward) {
  return std::make_unique<HostProgram>(std::move(operations), std::move(forward));
}

}  // namespace reprise
