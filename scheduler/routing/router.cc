#include "scheduler/routing/router.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace reprise {
namespace {

// Costs are in tokens of prefill.

// What moving a conversation costs beyond the tokens computed again. Without it, noise in the load
// would scatter short conversations.
constexpr double kMoveCost = 4096;
// Waiting behind a token delays one request. Computing it again delays that request as much, and
// everyone behind it too.
constexpr double kBacklogWeight = 0.25;
// For each request that would share the worker's steps.
constexpr double kNeighbourCost = 128;
// Recent work evens out load over time, and with it the rate at which caches turn over.
constexpr double kRecentWeight = 0.1;
constexpr absl::Duration kRecentHalfLife = absl::Seconds(10);
constexpr double kWorkOfAReply = 256;
// About one evicted token in ten would have been used again.
constexpr double kEvictionWeight = 0.1;
// For an adapter that has not run on a worker lately. It may have to be copied to the device, and
// each of the worker's steps then has one more adapter to read.
constexpr double kColdAdapterCost = 1024;
constexpr absl::Duration kAdapterStaysWarm = absl::Minutes(1);

constexpr absl::Duration kReportDelay = absl::Seconds(1);

std::span<const IndexKey> KeysOnGrid(const PromptKeys& prompt,
                                     const std::optional<CacheGrid>& grid) {
  if (!grid) return {};
  const auto found =
      std::ranges::find(prompt.grids, grid->chunk_tokens, &PromptKeys::OnGrid::chunk_tokens);
  if (found == prompt.grids.end()) return {};
  return found->keys;
}

// Where the worker would resume a prompt of `tokens` tokens, of which it holds the chunks
// `matched`.
int ResumeOffset(const PrefixIndex& index, int worker, const CacheGrid& grid,
                 std::span<const IndexKey> matched, int tokens) {
  const int most = grid.ResumeOffset(static_cast<int>(matched.size()) * grid.chunk_tokens, tokens);
  const int boundary = grid.LastResumable(most / grid.chunk_tokens, [&](int chunk, int table) {
    return index.Holds(worker, IndexKeyInTable(matched[chunk], table));
  });
  const int resumable = boundary * grid.chunk_tokens;
  return resumable < most ? grid.ResumeOffset(resumable, tokens) : most;
}

// What a worker will hold once it has computed a prompt of `tokens` tokens: its chunks, the window
// at its end, and the state at the last boundary before its last token.
std::vector<IndexKey> ClaimsOf(std::span<const IndexKey> keys, int tokens,
                               const std::optional<CacheGrid>& grid) {
  std::vector<IndexKey> claims(keys.begin(), keys.end());
  if (!grid) return claims;
  for (int table = 1; table < grid->tables(); ++table) {
    for (const IndexKey key :
         keys.subspan(grid->FirstWindowChunk(static_cast<int>(keys.size()) - 1))) {
      claims.push_back(IndexKeyInTable(key, table));
    }
  }
  const int boundary = std::min(static_cast<int>(keys.size()), (tokens - 1) / grid->chunk_tokens);
  for (int i = 0; boundary > 0 && i < grid->states.tables; ++i) {
    claims.push_back(IndexKeyInTable(keys[boundary - 1], grid->tables() + i));
  }
  return claims;
}

}  // namespace

int Router::AddWorker(const WorkerShape& shape) {
  auto place = std::ranges::find(workers_, uint64_t{0}, &WorkerState::incarnation);
  if (place == workers_.end()) place = workers_.emplace(place);
  *place = {.incarnation = ++incarnations_, .shape = shape};
  return static_cast<int>(place - workers_.begin());
}

void Router::RemoveWorker(int worker) {
  workers_[worker] = {};
  index_.Remove(worker);
}

void Router::SetAdapters(int worker, std::span<const uint64_t> adapters) {
  const auto before = std::exchange(workers_[worker].adapters, {});
  for (const uint64_t adapter : adapters) {
    const auto known = before.find(adapter);
    workers_[worker].adapters[adapter] =
        known != before.end() ? known->second : absl::InfinitePast();
  }
}

bool Router::IsFull() const {
  return std::ranges::none_of(workers_, &WorkerState::HasFreeSlot) &&
         std::ranges::any_of(workers_, &WorkerState::available);
}

bool Router::WorkerState::OwesSlotTo(const Owner& owner, bool round_up) const {
  if (!available) return false;
  const auto own = holders.find(owner.tenant);
  const bool holds = own != holders.end();
  const double total = total_weight + (holds ? 0 : owner.weight);
  const int share = (round_up ? ShareOfSlots : WholeShareOfSlots)(shape.slots, owner.weight, total);
  if ((holds ? own->second.in_flight : 0) >= share) return false;
  // A share of less than a slot yields to a whole one.
  const bool is_whole = WholeShareOfSlots(shape.slots, owner.weight, total) > 0;
  const auto kept_by = is_whole ? WholeShareOfSlots : ShareOfSlots;
  return HasFreeSlot() || std::ranges::any_of(holders, [&](const auto& holder) {
           return holder.second.in_flight > kept_by(shape.slots, holder.second.weight, total);
         });
}

bool Router::WorkerState::Meets(const WorkerNeeds& needs) const {
  if (needs.adapter && !adapters.contains(*needs.adapter)) return false;
  return needs.context <= shape.max_context && (needs.capabilities & ~shape.capabilities).none();
}

void Router::WorkerState::SumWeights() {
  total_weight = 0;
  for (const auto& [tenant, holder] : holders) total_weight += holder.weight;
}

bool Router::OwesSlotTo(const Owner& owner, bool round_up) const {
  return std::ranges::any_of(
      workers_, [&](const WorkerState& worker) { return worker.OwesSlotTo(owner, round_up); });
}

std::optional<Router::Choice> Router::Choose(const PromptKeys& prompt, std::optional<int> home,
                                             std::span<const int> avoid, absl::Time now,
                                             const WorkerNeeds& needs) {
  Advance(now);
  const Matches matches = Match(prompt, avoid, now);
  // The worker has the last word on its cache, so a home that has lost the prefix is none.
  if (home && matches.cached_tokens[*home] < matches.longest) home.reset();

  std::optional<Route> best;
  std::optional<Route> best_with_room;
  for (int worker = 0; worker < std::ssize(workers_); ++worker) {
    const WorkerState& state = workers_[worker];
    if (!state.available || !state.Meets(needs) || std::ranges::count(avoid, worker) > 0) continue;
    const bool has_room = state.HasRoomFor(needs.owner);
    const std::optional<Route>& rival = has_room ? best_with_room : best;
    Route route = {
        .worker = worker,
        .cached_tokens = matches.cached_tokens[worker],
        .cost = Cost(worker, prompt, matches, home) + AdapterCost(worker, needs.adapter)};
    if (rival && route.cost >= rival->cost) continue;
    // This term takes lookups, so it is left to the few workers that could still win.
    route.cost += TierCost(worker, prompt, route.cached_tokens);
    if (rival && route.cost >= rival->cost) continue;
    if (has_room) best_with_room = route;
    if (!best || route.cost < best->cost) best = route;
  }
  if (!best) return std::nullopt;
  if (best_with_room) best_with_room->source = SourceFor(best_with_room->worker, matches);
  return Choice{.best = *best, .best_with_room = best_with_room};
}

Router::Matches Router::Match(const PromptKeys& prompt, std::span<const int> avoid,
                              absl::Time now) const {
  Matches matches = {.cached_tokens = std::vector<int>(workers_.size())};
  std::optional<IndexKey> last_of_longest;
  for (const auto& [chunk_tokens, keys] : prompt.grids) {
    std::vector<int> chunks = index_.Match(keys, static_cast<int>(workers_.size()));
    for (const int worker : avoid) chunks[worker] = 0;
    for (int worker = 0; worker < std::ssize(workers_); ++worker) {
      const std::optional<CacheGrid>& grid = workers_[worker].shape.grid;
      if (chunks[worker] == 0 || !grid || grid->chunk_tokens != chunk_tokens) continue;
      const int cached =
          ResumeOffset(index_, worker, *grid, std::span(keys).first(chunks[worker]), prompt.tokens);
      matches.cached_tokens[worker] = cached;
      if (workers_[worker].available && cached > matches.longest) {
        matches.longest = cached;
        last_of_longest = keys[cached / chunk_tokens - 1];
      }
    }
  }
  if (last_of_longest) matches.forks = history_.Forks(*last_of_longest, now);
  return matches;
}

std::optional<Router::Source> Router::SourceFor(int worker, const Matches& matches) const {
  const std::optional<CacheGrid>& grid = workers_[worker].shape.grid;
  if (!grid) return std::nullopt;
  Source best = {.worker = worker, .tokens = matches.cached_tokens[worker]};
  for (int other = 0; other < std::ssize(workers_); ++other) {
    const int tokens = matches.cached_tokens[other];
    if (tokens > best.tokens && workers_[other].shape.grid->chunk_tokens == grid->chunk_tokens) {
      best = {.worker = other, .tokens = tokens};
    }
  }
  return best.worker == worker ? std::nullopt : std::optional(best);
}

double Router::Cost(int worker, const PromptKeys& prompt, const Matches& matches,
                    std::optional<int> home) const {
  const int cached = matches.cached_tokens[worker];
  const int forgone = matches.longest - cached;
  const double load = LoadCost(worker, prompt.tokens - cached);
  switch (policy_) {
    case RoutingPolicy::kRoundRobin: {
      const auto count = std::ssize(workers_);
      return static_cast<double>((worker - last_worker_ - 1 + count) % count);
    }
    case RoutingPolicy::kLongestPrefix:
      return forgone + load / (load + kMoveCost);  // The second term is below one token.
    case RoutingPolicy::kPrefix:
      break;
  }
  // A copy of a shared prefix will serve many prompts, which share its cost.
  const double sharers = std::max(1.0, matches.forks - PromptHistory::kPrivateForks);
  const bool moves = home ? worker != *home : forgone > 0;
  return load + forgone / sharers + (moves ? kMoveCost / (home ? 1 : sharers) : 0);
}

double Router::TierCost(int worker, const PromptKeys& prompt, int cached_tokens) const {
  if (policy_ != RoutingPolicy::kPrefix || cached_tokens == 0) return 0;
  const std::optional<CacheGrid>& grid = workers_[worker].shape.grid;
  const auto keys = KeysOnGrid(prompt, grid).first(cached_tokens / grid->chunk_tokens);
  const int on_device = index_.MatchWithin(worker, IndexedTier::kDevice, keys);
  const int on_host = index_.MatchWithin(worker, IndexedTier::kHost, keys.subspan(on_device));
  const auto on_disk = static_cast<double>(std::ssize(keys) - on_device - on_host);
  return grid->chunk_tokens * (kHostTokenCost * on_host + kDiskTokenCost * on_disk);
}

double Router::AdapterCost(int worker, std::optional<uint64_t> adapter) const {
  if (policy_ != RoutingPolicy::kPrefix || !adapter) return 0;
  return now_ - workers_[worker].adapters.at(*adapter) < kAdapterStaysWarm ? 0 : kColdAdapterCost;
}

double Router::LoadCost(int worker, int cold_tokens) const {
  const WorkerState& state = workers_[worker];
  // A report lags behind our own requests, and our own count misses other schedulers'.
  const int64_t backlog = std::max(state.backlog_tokens, state.reported.backlog_tokens);
  const int neighbours = std::max(state.in_flight, state.reported.requests);
  int64_t evicted = 0;
  if (state.shape.grid) {
    const int64_t held =
        index_.Held(worker) * state.shape.grid->chunk_tokens / state.shape.grid->tables();
    evicted = std::clamp<int64_t>(held + cold_tokens - state.shape.capacity_tokens, 0, cold_tokens);
  }
  return kBacklogWeight * static_cast<double>(backlog) + kNeighbourCost * neighbours +
         kRecentWeight * state.recent_work + kEvictionWeight * static_cast<double>(evicted);
}

Router::Placement Router::Place(const PromptKeys& prompt, const Route& route, absl::Time now,
                                const Owner& owner, std::optional<uint64_t> adapter) {
  Advance(now);
  WorkerState& worker = workers_[route.worker];
  if (adapter) worker.adapters.at(*adapter) = now;
  const std::span<const IndexKey> keys = KeysOnGrid(prompt, worker.shape.grid);
  const int cold_tokens = prompt.tokens - route.cached_tokens;

  ++worker.in_flight;
  SlotHolder& holder = worker.holders[owner.tenant];
  const bool reweighs = std::exchange(holder.weight, owner.weight) != owner.weight;
  if (holder.in_flight++ == 0 || reweighs) worker.SumWeights();
  worker.backlog_tokens += cold_tokens;
  worker.recent_work += cold_tokens + kWorkOfAReply;
  last_worker_ = route.worker;
  std::vector<IndexKey> claims = ClaimsOf(keys, prompt.tokens, worker.shape.grid);
  index_.Claim(route.worker, claims);
  if (route.cached_tokens > 0) {
    const IndexKey last = keys[route.cached_tokens / worker.shape.grid->chunk_tokens - 1];
    history_.NoteFork(last, prompt.hash, now);
  }
  return {.worker = route.worker,
          .earlier_turns = history_.NoteTurn(keys),
          .incarnation = worker.incarnation,
          .tenant = owner.tenant,
          .backlog_tokens = cold_tokens,
          .claims = std::move(claims)};
}

void Router::Prefilled(Placement& placement) {
  if (WorkerState* worker = WorkerOf(placement)) worker->backlog_tokens -= placement.backlog_tokens;
  placement.backlog_tokens = 0;
}

void Router::Release(Placement placement, absl::Time now) {
  Advance(now);
  WorkerState* const worker = WorkerOf(placement);
  if (worker == nullptr) return;
  --worker->in_flight;
  if (--worker->holders.at(placement.tenant).in_flight == 0) {
    worker->holders.erase(placement.tenant);
    worker->SumWeights();
  }
  if (placement.backlog_tokens == 0) {
    expiring_.emplace_back(now + kReportDelay, std::move(placement));
  } else {
    worker->backlog_tokens -= placement.backlog_tokens;
    index_.Unclaim(placement.worker, placement.claims);
  }
}

void Router::Advance(absl::Time now) {
  if (now <= now_) return;
  const double fade = std::exp2(-absl::FDivDuration(now - now_, kRecentHalfLife));
  for (WorkerState& worker : workers_) worker.recent_work *= fade;
  now_ = now;

  for (; !expiring_.empty() && expiring_.front().first <= now; expiring_.pop_front()) {
    const Placement& placement = expiring_.front().second;
    if (WorkerOf(placement) != nullptr) index_.Unclaim(placement.worker, placement.claims);
  }
}

Router::WorkerState* Router::WorkerOf(const Placement& placement) {
  WorkerState& worker = workers_[placement.worker];
  return worker.incarnation == placement.incarnation ? &worker : nullptr;
}

}  // namespace reprise
