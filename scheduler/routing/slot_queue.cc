#include "scheduler/routing/slot_queue.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

// How many of a tenant's requests are considered for a free slot.
constexpr int kWindow = 16;
// A request waits for its best worker about as long as the next best would cost it.
constexpr double kPatienceTokensPerSecond = 8192;
constexpr absl::Duration kMostPatience = absl::Seconds(2);
// A reply's length is unknown at first, so it is charged as at most this and corrected later.
constexpr int kExpectedReplyTokens = 256;

}  // namespace

SlotQueue::Ticket SlotQueue::Enqueue(SlotRequest request) {
  const std::shared_ptr<const Tenant> tenant = request.tenant;
  const int64_t priority = request.priority;
  request.needs.owner = {TagOf(tenant->name), OwnerWeight(tenant->weight)};
  return queue_.Push(*tenant, priority, {.request = std::move(request)});
}

void SlotQueue::Dispatch(absl::Time now) {
  while (queue_.size() > 0) {
    std::optional<Router::Route> route;
    const auto is_decided = [&](Waiter& candidate) { return Decide(candidate, now, route); };
    // Or a slot would go to a tenant beyond its share, only to be taken back. A share of less than
    // a slot is had by turns, when its tenant is the furthest behind.
    bool is_furthest_behind = true;
    std::optional<Waiter> waiter = queue_.Take(kWindow, is_decided, [&](const Waiter& first) {
      return router_.OwesSlotTo(first.request.needs.owner,
                                std::exchange(is_furthest_behind, false));
    });
    if (!waiter && !router_.IsFull()) waiter = queue_.Take(kWindow, is_decided);
    if (!waiter) return;
    const SlotRequest& request = waiter->request;
    request.receiver(route ? std::optional(Assign(request, *route, now)) : std::nullopt);
  }
}

bool SlotQueue::Decide(Waiter& waiter, absl::Time now, std::optional<Router::Route>& route) {
  const SlotRequest& request = waiter.request;
  const std::optional<Router::Choice> choice =
      router_.Choose(*request.prompt, request.home, request.avoid, now, request.needs);
  route.reset();
  if (!choice) return true;
  if (!choice->best_with_room) return false;

  route = choice->best_with_room;
  if (route->cached_tokens >= choice->best.cached_tokens) return true;
  if (!waiter.passed_over_at) waiter.passed_over_at = now;
  const absl::Duration patience =
      absl::Seconds((route->cost - choice->best.cost) / kPatienceTokensPerSecond);
  return now - *waiter.passed_over_at >= std::min(patience, kMostPatience);
}

SlotQueue::Assignment SlotQueue::Assign(const SlotRequest& request, const Router::Route& route,
                                        absl::Time now) {
  const int64_t charge = request.prompt->tokens - route.cached_tokens +
                         std::min(request.max_tokens, kExpectedReplyTokens);
  queue_.Charge(request.tenant->name, static_cast<double>(charge));
  return {.placement = router_.Place(*request.prompt, route, now, request.needs.owner,
                                     request.needs.adapter),
          .source = route.source,
          .tenant = request.tenant->name,
          .charged_tokens = charge};
}

void SlotQueue::Release(Assignment assignment, int64_t computed_tokens, absl::Time now) {
  queue_.Charge(assignment.tenant,
                static_cast<double>(computed_tokens - assignment.charged_tokens));
  router_.Release(std::move(assignment.placement), now);
}

}  // namespace reprise
