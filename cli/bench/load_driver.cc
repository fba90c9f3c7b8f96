#include "cli/bench/load_driver.h"

#include <unistd.h>

#include <memory>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/base/sha256.h"

namespace reprise::cli {
namespace {

class LoadDriver {
 public:
  LoadDriver(const Client& client, const Workload& workload, const v1::GenerateRequest& base)
      : client_(client), script_(workload.conversations), base_(base), states_(script_.size()) {}

  Measurements Run(int concurrency) && {
    const absl::Time begin = absl::Now();
    for (size_t next = 0; next < script_.size() || open_ > 0;) {
      const bool may_start = next < script_.size() && open_ < concurrency;
      const absl::Time due = may_start ? begin + script_[next].start : absl::InfiniteFuture();
      for (const Answer& answer : AwaitAnswers(due)) Settle(answer);
      if (absl::Now() >= due) Open(next++);
    }
    result_.duration = absl::Now() - begin;
    if (shows_progress_) fmt::print(stderr, "\r\x1B[K");
    Sha256 digest;
    for (const State& state : states_) digest.AddField(state.digests);
    result_.digest = ToHex(digest.Finish());
    return std::move(result_);
  }

 private:
  struct State {
    std::unique_ptr<v1::GenerateRequest> request;  // While the conversation is open.
    int turn = 0;
    std::string digests;
  };
  struct Answer {
    size_t conversation;
    StatusOr<Reply> reply;
  };

  void Open(size_t index) {
    ++open_;
    states_[index].request = std::make_unique<v1::GenerateRequest>(base_);
    v1::GenerateRequest& request = *states_[index].request;
    request.set_conversation_id(fmt::format("{}-{}", base_.conversation_id(), index));
    request.mutable_sampling()->set_seed(base_.sampling().seed() + index);
    Send(index, nullptr);
  }

  void Send(size_t index, const Reply* previous) {
    State& state = states_[index];
    script_[index].extend(state.turn++, previous, *state.request);
    client_.StartGenerate(*state.request, [this, index](StatusOr<Reply> reply) {
      const absl::MutexLock lock(&mutex_);
      answers_.push_back({index, std::move(reply)});
    });
  }

  std::vector<Answer> AwaitAnswers(absl::Time deadline) {
    const absl::MutexLock lock(&mutex_);
    mutex_.AwaitWithDeadline(absl::Condition(this, &LoadDriver::HasAnswers), deadline);
    return std::exchange(answers_, {});
  }
  bool HasAnswers() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !answers_.empty(); }

  void Settle(const Answer& answer) {
    const auto& [index, reply] = answer;
    State& state = states_[index];
    ++result_.requests;
    if (reply.ok()) {
      Record(*reply);
      state.digests += reply->finish.digest();
    } else {
      ++result_.failed;
      result_.first_failure.Update(reply.status());
    }
    if (shows_progress_) fmt::print(stderr, "\r{} requests answered", result_.requests);
    if (reply.ok() && state.turn < script_[index].turns) {
      Send(index, &*reply);
    } else {
      state.request = nullptr;
      --open_;
    }
  }

  void Record(const Reply& reply) {
    result_.prompt_tokens += reply.finish.prompt_tokens();
    result_.cached_tokens += reply.finish.cached_tokens();
    result_.completion_tokens += reply.finish.completion_tokens();
    if (reply.arrivals.empty()) return;
    const auto ms = [](absl::Duration time) { return absl::ToDoubleMilliseconds(time); };
    result_.first_token_ms.push_back(ms(reply.first_token()));
    result_.request_ms.push_back(ms(reply.arrivals.back()));
    for (size_t i = 1; i < reply.arrivals.size(); ++i) {
      result_.between_tokens_ms.push_back(ms(reply.arrivals[i] - reply.arrivals[i - 1]));
    }
  }

  const Client& client_;
  const std::vector<Conversation>& script_;
  const v1::GenerateRequest& base_;
  const bool shows_progress_ = isatty(STDERR_FILENO) != 0;
  std::vector<State> states_;
  int open_ = 0;
  Measurements result_;

  absl::Mutex mutex_;
  std::vector<Answer> answers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

Measurements DriveLoad(const Client& client, const Workload& workload,
                       const v1::GenerateRequest& base, int concurrency) {
  return LoadDriver(client, workload, base).Run(concurrency);
}

}  // namespace reprise::cli
