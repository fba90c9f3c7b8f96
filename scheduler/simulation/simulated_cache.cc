#include "scheduler/simulation/simulated_cache.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"

namespace reprise {

void SimulatedCache::LowerTier::Put(IndexKey key) {
  if (capacity_ == 0) return;
  if (const auto found = places_.find(key); found != places_.end()) {
    order_.splice(order_.end(), order_, found->second);
    return;
  }
  places_[key] = order_.insert(order_.end(), key);
  index_.Store(worker_, tier_, key);
  if (order_.size() > capacity_) Drop(order_.front());
}

void SimulatedCache::LowerTier::Drop(IndexKey key) {
  const auto place = places_.extract(key);
  if (place.empty()) return;
  order_.erase(place.mapped());
  index_.Drop(worker_, tier_, key);
}

SimulatedCache::SimulatedCache(int worker, const Capacity& capacity, PrefixIndex& index)
    : worker_(worker),
      capacity_(capacity.device),
      order_(capacity.device),
      index_(index),
      host_(worker, IndexedTier::kHost, capacity.host, index),
      disk_(worker, IndexedTier::kDisk, capacity.disk, index) {}

SimulatedCache::Hits SimulatedCache::Use(std::span<const IndexKey> keys, const ChunkUse& use) {
  keys = keys.first(std::min(keys.size(), capacity_));
  // No chunk outlives the one before it, so each tier's hits are a run without gaps.
  Hits hits;
  std::vector<int32_t> chain;
  auto next = keys.begin();
  for (; next != keys.end() && pages_.contains(*next); ++next, ++hits.on_device) {
    order_.Withdraw(chain.emplace_back(pages_.at(*next)));
  }
  for (; next != keys.end() && host_.Holds(*next); ++next, ++hits.on_host) host_.Drop(*next);
  for (; next != keys.end() && disk_.Holds(*next); ++next) ++hits.on_disk;

  for (const IndexKey key : keys.subspan(hits.on_device)) chain.push_back(Store(key));
  order_.NoteUse(chain, use);
  for (const int32_t page : chain) order_.Offer(page);
  std::for_each(keys.rbegin(), keys.rend(), [&](IndexKey key) { disk_.Put(key); });
  return hits;
}

int32_t SimulatedCache::Store(IndexKey key) {
  auto page = static_cast<int32_t>(keys_.size());
  if (keys_.size() < capacity_) {
    keys_.push_back(key);
  } else {
    page = order_.TakeVictim().value();
    const IndexKey evicted = std::exchange(keys_[page], key);
    pages_.erase(evicted);
    host_.Put(evicted);
    index_.Drop(worker_, IndexedTier::kDevice, evicted);
  }
  REPRISE_CHECK(pages_.emplace(key, page).second);
  index_.Store(worker_, IndexedTier::kDevice, key);
  return page;
}

}  // namespace reprise
