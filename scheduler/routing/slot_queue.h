#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "scheduler/routing/router.h"
#include "scheduler/tenants/fair_queue.h"

namespace reprise {

// Decides which waiting request gets the next free slot among the workers of one fingerprint.
// Requests wait here and not in workers, so that tenants are served in fair order: first those
// below their share of a worker's slots, for which even a full worker makes room, and among equals
// by the tokens computed for them, over their weights. A request whose best worker is full lets
// others pass for a short while before it settles for less. Not thread-safe.
class SlotQueue {
 public:
  // A request that has a slot.
  struct Assignment {
    Router::Placement placement;
    std::optional<Router::Source> source;
    std::string tenant;
    int64_t charged_tokens = 0;
  };
  // Takes the assignment, or nothing if no worker is left that could serve the request.
  using Receiver = std::function<void(std::optional<Assignment>)>;

  struct SlotRequest {
    std::shared_ptr<const Tenant> tenant;
    int64_t priority = 0;
    std::shared_ptr<const PromptKeys> prompt;
    int max_tokens = 0;
    std::optional<int> home;  // These three are as in Router::Choose.
    std::vector<int> avoid;
    WorkerNeeds needs;  // Enqueue sets its owner.
    Receiver receiver;
  };

 private:
  struct Waiter {
    SlotRequest request;
    std::optional<absl::Time> passed_over_at;
  };

 public:
  using Ticket = FairQueue<Waiter>::Position;

  explicit SlotQueue(RoutingPolicy policy) : router_(policy) {}

  Router& router() { return router_; }
  const Router& router() const { return router_; }
  int queued() const { return queue_.size(); }

  Ticket Enqueue(SlotRequest request);
  // Returns whether the request was still waiting. Its receiver is not called.
  bool Withdraw(const Ticket& ticket) { return queue_.Remove(ticket).has_value(); }

  // Calls the receiver of each request that can be decided now. Call it after any change to the
  // queue or the router, and now and then. A receiver must not call back.
  void Dispatch(absl::Time now);

  // Frees the slot, and corrects the tenant's charge to the tokens that were really computed.
  void Release(Assignment assignment, int64_t computed_tokens, absl::Time now);

 private:
  // Whether `waiter` is decided; if so, `route` is where it goes, or empty for nowhere.
  bool Decide(Waiter& waiter, absl::Time now, std::optional<Router::Route>& route);
  Assignment Assign(const SlotRequest& request, const Router::Route& route, absl::Time now);

  Router router_;
  FairQueue<Waiter> queue_;
};

}  // namespace reprise
