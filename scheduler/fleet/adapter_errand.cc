#include "scheduler/fleet/adapter_errand.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "absl/time/clock.h"
#include "scheduler/fleet/worker_client.h"

namespace reprise {
namespace {

// Whoever awaits an answer keeps it alive.
class Errand : public std::enable_shared_from_this<Errand> {
 public:
  Errand(Fleet& fleet, Fleet::AdapterErrand plan,
         std::function<void(StatusOr<AdapterOutcome>)> done)
      : fleet_(fleet),
        workers_(std::move(plan.workers)),
        errors_(workers_.size()),
        done_(std::move(done)) {
    *request_.add_orders() = std::move(plan.order);
  }

  void AskInTurn(size_t worker) {
    if (worker == workers_.size()) return done_(errors_.front());
    Ask(worker, [this, worker](const v1::AdapterReport* report) {
      const Status& error = errors_[worker];
      if (absl::IsUnavailable(error) || absl::IsCancelled(error)) return AskInTurn(worker + 1);
      if (report == nullptr) return done_(error);
      v1::AdapterOrder& order = *request_.mutable_orders(0);
      const auto obeyed =
          std::ranges::find(report->orders(), order.name(), &v1::AdapterOrder::name);
      if (obeyed == report->orders().end() || obeyed->unix_ns() != order.unix_ns()) {
        return done_(Unavailable("a later order for \"{}\" came first: try again", order.name()));
      }
      order.set_hash(obeyed->hash());
      AskAllFrom(worker + 1);
    });
  }

 private:
  void AskAllFrom(size_t first) {
    if (first == workers_.size()) return Finish();
    awaited_ = workers_.size() - first;
    for (size_t worker = first; worker < workers_.size(); ++worker) {
      Ask(worker, [this](const v1::AdapterReport*) {
        if (--awaited_ == 0) Finish();
      });
    }
  }

  // `then` gets null after an error.
  void Ask(size_t index, std::function<void(const v1::AdapterReport*)> then) {
    workers_[index]->client->OrderAdapters(
        request_, [self = shared_from_this(), index, then = std::move(then)](const auto& answer) {
          const RemoteWorker& worker = *self->workers_[index];
          self->errors_[index] = WithContext(answer.status(), "worker " + worker.address);
          if (answer.ok()) self->fleet_.NoteAdapters(worker.id, answer->report());
          then(answer.ok() ? &answer->report() : nullptr);
        });
  }

  void Finish() const {
    AdapterOutcome outcome = {.hash = request_.orders(0).hash()};
    for (const Status& error : errors_) {
      if (!error.ok()) outcome.failures.emplace_back(MessageOf(error));
    }
    done_(std::move(outcome));
  }

  Fleet& fleet_;
  v1::OrderAdaptersRequest request_;
  const std::vector<std::shared_ptr<const RemoteWorker>> workers_;
  std::vector<Status> errors_;  // One for each of them.
  std::atomic<size_t> awaited_ = 0;
  const std::function<void(StatusOr<AdapterOutcome>)> done_;
};

}  // namespace

void GiveAdapterOrder(Fleet& fleet, v1::AdapterOrder order,
                      std::function<void(StatusOr<AdapterOutcome>)> done) {
  StatusOr<Fleet::AdapterErrand> plan = fleet.PrepareAdapterOrder(std::move(order), absl::Now());
  if (!plan.ok()) return done(plan.status());
  std::make_shared<Errand>(fleet, *std::move(plan), std::move(done))->AskInTurn(0);
}

}  // namespace reprise
