#include "worker/cache/pool/page_pool.h"

#include <algorithm>
#include <numeric>

namespace reprise {

PagePool::PagePool(int pages, int chunk_tokens, std::string fingerprint)
    : chunk_tokens_(chunk_tokens),
      fingerprint_(std::move(fingerprint)),
      pages_(pages),
      free_(pages),
      eviction_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

std::optional<int32_t> PagePool::Find(const ChunkKey& key) const {
  const auto found = chunks_.find(key);
  if (found == chunks_.end()) return std::nullopt;
  return found->second;
}

void PagePool::SetTime(absl::Time now) {
  now_ = now;
  eviction_.SetTime(now);
}

int PagePool::ReservedPages() const {
  return std::min<int>(eviction_.shares().Protected(), pages() / 2);
}

int32_t PagePool::Allocate(const Owner& owner) {
  if (free_.empty()) {
    const std::optional<int32_t> victim = eviction_.TakeVictim(owner);
    REPRISE_CHECK(victim.has_value());
    if (hooks_.on_evict) hooks_.on_evict(*victim, LabelOf(*victim));
    DropChunk(*victim);
    Free(*victim);
  }
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].references = 1;
  eviction_.Give(page, owner);
  return page;
}

void PagePool::Free(int32_t page) {
  eviction_.Free(page);
  free_.push_back(page);
}

void PagePool::Pin(int32_t page, const Owner& owner) {
  REPRISE_CHECK(pages_[page].chunk.has_value());
  eviction_.NoteActive(owner);
  if (pages_[page].references++ == 0) eviction_.Withdraw(page);
}

void PagePool::Unpin(int32_t page) {
  REPRISE_CHECK(IsPinned(page));
  if (--pages_[page].references > 0) return;
  if (pages_[page].chunk) {
    eviction_.Offer(page);
  } else {
    Free(page);
  }
}

int32_t PagePool::Publish(int32_t page, const ChunkKey& key, const Owner& owner, int table) {
  REPRISE_CHECK(pages_[page].references == 1 && !pages_[page].chunk);
  const auto [chunk, is_new] = chunks_.emplace(key, page);
  if (is_new) {
    pages_[page].chunk = {
        .key = key, .tenant = owner.tenant, .last_used = now_, .weight = owner.weight};
    pages_[page].table = table;
    changes_.push_back({.key = key, .stored = true});
  } else {
    Pin(chunk->second, owner);
    Unpin(page);
  }
  return chunk->second;
}

void PagePool::Release(std::span<const int32_t> table, const PageUser& user) {
  if (table.empty()) return;
  eviction_.NoteActive(user.owner);
  const auto chain_end =
      std::ranges::find_if(table, [&](int32_t page) { return !pages_[page].chunk; });
  if (chain_end != table.begin()) eviction_.NoteUse({table.begin(), chain_end}, user.use);
  absl::Time time = now_;
  for (const int32_t page : std::span(table.begin(), chain_end)) {
    pages_[page].chunk->last_used = time -= absl::Nanoseconds(1);
    pages_[page].chunk->weight = user.owner.weight;
    if (hooks_.on_use) hooks_.on_use(LabelOf(page), user.memory_only);
  }
  for (const int32_t page : table) Unpin(page);
}

void PagePool::DropChunk(int32_t page) {
  const ChunkKey key = std::exchange(pages_[page].chunk, std::nullopt)->key;
  chunks_.erase(key);
  changes_.push_back({.key = key, .stored = false});
}

void PagePool::Forget(int32_t page) {
  DropChunk(page);
  eviction_.Forget(page);
  if (!IsPinned(page)) Free(page);
}

int PagePool::Purge(const TenantSet& tenants) {
  const size_t before = chunks_.size();
  for (int32_t page = 0; page < pages(); ++page) {
    if (pages_[page].chunk && tenants.contains(LabelOf(page).tenant)) Forget(page);
  }
  return before - chunks_.size();
}

void PagePool::Expire(absl::Time cutoff) {
  for (int32_t page = 0; page < pages(); ++page) {
    if (pages_[page].chunk && !IsPinned(page) && LabelOf(page).last_used < cutoff) Forget(page);
  }
}

Status PagePool::Audit(std::span<const int32_t> references) const {
  std::vector<int> holders(pages_.size());
  std::vector<int> times_free(pages_.size());
  for (const int32_t page : references) ++holders[page];
  for (const int32_t page : free_) ++times_free[page];
  size_t chunks = 0;
  int evictable = 0;
  for (int32_t page = 0; page < std::ssize(pages_); ++page) {
    const Page& state = pages_[page];
    if (state.references != holders[page] ||
        times_free[page] != (!IsPinned(page) && !state.chunk)) {
      return Internal("page {} counts {} references, has {}, and is on the free list {} times",
                      page, state.references, holders[page], times_free[page]);
    }
    if (!state.chunk) continue;
    if (Find(state.chunk->key) != page)
      return Internal("the chunk in page {} is not indexed", page);
    ++chunks;
    evictable += !IsPinned(page);
  }
  if (chunks != chunks_.size() || evictable != eviction_.offered()) {
    return Internal("pages hold {} chunks, {} evictable, and the books say {} and {}", chunks,
                    evictable, chunks_.size(), eviction_.offered());
  }
  return OkStatus();
}

}  // namespace reprise
