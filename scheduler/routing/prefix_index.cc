#include "scheduler/routing/prefix_index.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace reprise {
namespace {

constexpr int kGroupSize = 32;

uint32_t BitOf(IndexedTier tier) { return 1U << static_cast<int>(tier); }

// Sets `matches` of the workers in one group that `members` names.
void SetMatches(size_t group, uint32_t members, int chunks, std::vector<int>& matches) {
  for (; members != 0; members &= members - 1) {
    const size_t worker = group * kGroupSize + std::countr_zero(members);
    if (worker < matches.size()) matches[worker] = chunks;
  }
}

}  // namespace

template <typename Change>
void PrefixIndex::Update(int worker, IndexKey key, const Change& change) {
  if (worker >= std::ssize(by_worker_)) by_worker_.resize(worker + 1);
  Holdings& holdings = by_worker_[worker];
  const auto [entry, is_new] = holdings.chunks.try_emplace(key);
  Reasons& reasons = entry->second;

  holdings.stored -= reasons.tiers != 0;
  change(reasons);
  holdings.stored += reasons.tiers != 0;

  if (reasons.tiers == 0 && reasons.claims == 0) {
    holdings.chunks.erase(entry);
    if (!is_new) RemoveHolder(worker, key);
  } else if (is_new) {
    AddHolder(worker, key);
  }
}

void PrefixIndex::AddHolder(int worker, IndexKey key) {
  auto& groups = by_chunk_[key % kShards][key];
  const uint32_t number = worker / kGroupSize;
  auto* group = std::ranges::find(groups, number, &Group::number);
  if (group == groups.end()) group = &groups.emplace_back(Group{.number = number, .members = 0});
  group->members |= 1U << (worker % kGroupSize);
}

void PrefixIndex::RemoveHolder(int worker, IndexKey key) {
  Holders& shard = by_chunk_[key % kShards];
  const auto entry = shard.find(key);
  auto& groups = entry->second;
  const uint32_t number = worker / kGroupSize;
  auto* const group = std::ranges::find(groups, number, &Group::number);
  group->members &= ~(1U << (worker % kGroupSize));
  if (group->members == 0) groups.erase(group);
  if (groups.empty()) shard.erase(entry);
}

void PrefixIndex::Store(int worker, IndexedTier tier, IndexKey key) {
  Update(worker, key, [tier](Reasons& reasons) { reasons.tiers |= BitOf(tier); });
}

void PrefixIndex::Drop(int worker, IndexedTier tier, IndexKey key) {
  Update(worker, key, [tier](Reasons& reasons) { reasons.tiers &= ~BitOf(tier); });
}

void PrefixIndex::DropAll(int worker) {
  if (worker >= std::ssize(by_worker_)) return;
  std::vector<IndexKey> keys;
  for (const auto& [key, reasons] : by_worker_[worker].chunks) keys.push_back(key);
  for (const IndexKey key : keys) Update(worker, key, [](Reasons& reasons) { reasons.tiers = 0; });
}

void PrefixIndex::Claim(int worker, std::span<const IndexKey> keys) {
  for (const IndexKey key : keys) Update(worker, key, [](Reasons& reasons) { ++reasons.claims; });
}

void PrefixIndex::Unclaim(int worker, std::span<const IndexKey> keys) {
  for (const IndexKey key : keys) Update(worker, key, [](Reasons& reasons) { --reasons.claims; });
}

void PrefixIndex::Remove(int worker) {
  if (worker >= std::ssize(by_worker_)) return;
  for (const auto& [key, reasons] : by_worker_[worker].chunks) RemoveHolder(worker, key);
  by_worker_[worker] = {};
}

void PrefixIndex::FindHolders(IndexKey key, std::span<uint32_t> holders) const {
  std::ranges::fill(holders, 0);
  const Holders& shard = by_chunk_[key % kShards];
  const auto entry = shard.find(key);
  if (entry == shard.end()) return;
  for (const Group& group : entry->second) {
    if (group.number < holders.size()) holders[group.number] = group.members;
  }
}

// Each lookup misses the processor's cache, so this strides over the stretches in which no worker's
// match ends: the stride doubles while it loses nobody, and halves to find where it did.
std::vector<int> PrefixIndex::Match(std::span<const IndexKey> keys, int workers) const {
  std::vector<int> matches(workers);
  const size_t groups = (workers + kGroupSize - 1) / kGroupSize;
  std::vector<uint32_t> matching(groups, ~0U);  // The workers that hold the first `depth` keys.
  std::vector<uint32_t> holders(groups);

  size_t depth = 0;
  size_t stride = 1;
  while (depth < keys.size() && std::ranges::any_of(matching, std::identity())) {
    stride = std::min(stride, keys.size() - depth);
    FindHolders(keys[depth + stride - 1], holders);
    const auto keeps = [](uint32_t before, uint32_t after) { return (before & ~after) == 0; };
    if (std::ranges::equal(matching, holders, keeps)) {
      depth += stride;
      stride *= 2;
    } else if (stride > 1) {
      stride /= 2;
    } else {
      for (size_t group = 0; group < groups; ++group) {
        SetMatches(group, matching[group] & ~holders[group], static_cast<int>(depth), matches);
        matching[group] &= holders[group];
      }
      ++depth;
    }
  }
  for (size_t group = 0; group < groups; ++group) {
    SetMatches(group, matching[group], static_cast<int>(depth), matches);
  }
  return matches;
}

int PrefixIndex::MatchWithin(int worker, IndexedTier slowest,
                             std::span<const IndexKey> keys) const {
  if (worker >= std::ssize(by_worker_)) return 0;
  const auto& chunks = by_worker_[worker].chunks;
  const uint32_t tiers = 2 * BitOf(slowest) - 1;
  const auto end = std::ranges::partition_point(keys, [&](IndexKey key) {
    const auto found = chunks.find(key);
    return found != chunks.end() &&
           (found->second.claims > 0 || (found->second.tiers & tiers) != 0);
  });
  return static_cast<int>(end - keys.begin());
}

bool PrefixIndex::Holds(int worker, IndexKey key) const {
  return worker < std::ssize(by_worker_) && by_worker_[worker].chunks.contains(key);
}

int64_t PrefixIndex::Stored(int worker) const {
  return worker < std::ssize(by_worker_) ? by_worker_[worker].stored : 0;
}

int64_t PrefixIndex::Held(int worker) const {
  return worker < std::ssize(by_worker_) ? std::ssize(by_worker_[worker].chunks) : 0;
}

}  // namespace reprise
