#include "worker/constraint/grammar_cache.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

int64_t SizeOf(std::string_view key) {
  constexpr int64_t kLeast = 1024;
  return std::max<int64_t>(std::ssize(key), kLeast);
}

}  // namespace

GrammarCache::Grammar& GrammarCache::Use(TenantTag tenant, std::string key) {
  if (const auto shelf = shelves_.find(tenant); shelf != shelves_.end()) {
    auto& [entries, places, bytes] = shelf->second;
    if (const auto place = places.find(key); place != places.end()) {
      entries.splice(entries.end(), entries, place->second);
      return place->second->grammar;
    }
  }
  const int64_t size = SizeOf(key);
  while (bytes_ > 0 && bytes_ + size > max_bytes_) EvictOne();
  Shelf& shelf = shelves_[tenant];
  const auto entry = shelf.entries.insert(shelf.entries.end(), Entry{.key = std::move(key)});
  shelf.places[entry->key] = entry;
  shelf.bytes += size;
  bytes_ += size;
  return entry->grammar;
}

void GrammarCache::EvictOne() {
  const auto fullest =
      std::ranges::max_element(shelves_, {}, [](const auto& shelf) { return shelf.second.bytes; });
  Shelf& shelf = fullest->second;
  const std::string_view key = shelf.entries.front().key;
  shelf.bytes -= SizeOf(key);
  bytes_ -= SizeOf(key);
  shelf.places.erase(key);
  shelf.entries.pop_front();
  if (shelf.entries.empty()) shelves_.erase(fullest);
}

void GrammarCache::Purge(const TenantSet& tenants) {
  for (const TenantTag tenant : tenants) {
    if (const auto shelf = shelves_.extract(tenant)) bytes_ -= shelf.mapped().bytes;
  }
}

}  // namespace reprise
