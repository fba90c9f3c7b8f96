#include "worker/cache/pool/page_table.h"

#include <algorithm>

#include "common/cache/adapted_fingerprint.h"

namespace reprise {

void PageTable::StartCaching(std::string_view tenant, std::string_view cache_salt,
                             std::string_view adapter_hash) {
  caching_ = true;
  root_ = RootKey(AdaptedFingerprint(pool_.fingerprint(), adapter_hash), pool_.chunk_tokens(),
                  tenant, cache_salt);
}

int PageTable::PagesFor(int length) const {
  return (length + pool_.chunk_tokens() - 1) / pool_.chunk_tokens();
}

void PageTable::ExtendKeys(std::span<const TokenId> tokens) {
  const size_t keyed = keys_.size() * pool_.chunk_tokens();
  if (tokens.size() < keyed + pool_.chunk_tokens()) return;
  const std::vector<ChunkKey> more =
      ChunkKeys(keys_.empty() ? root_ : keys_.back(), tokens.subspan(keyed), pool_.chunk_tokens());
  keys_.insert(keys_.end(), more.begin(), more.end());
}

int PageTable::CachedPrefix(std::span<const TokenId> tokens) {
  if (!caching_) return 0;
  ExtendKeys(tokens);
  const int chunks = tokens.size() / pool_.chunk_tokens();
  int cached = 0;
  while (cached < chunks && pool_.Find(keys_[cached])) ++cached;
  return cached * pool_.chunk_tokens();
}

int PageTable::PagesToOpen(int offset, int length) const {
  const auto is_pinned = [&](const ChunkKey& key) { return pool_.IsPinned(*pool_.Find(key)); };
  return PagesFor(length) -
         std::ranges::count_if(std::span(keys_).first(PagesFor(offset)), is_pinned);
}

void PageTable::Open(int offset, int length) {
  REPRISE_CHECK(pages_.empty());
  for (; shared_ < PagesFor(offset); ++shared_) {
    pool_.Pin(pages_.emplace_back(pool_.Find(keys_[shared_]).value()), owner());
  }
  REPRISE_CHECK(Cover(length));
}

bool PageTable::Cover(int length) {
  const int missing = PagesFor(length) - std::ssize(pages_);
  if (missing > pool_.available_pages()) return false;
  for (int i = 0; i < missing; ++i) pages_.push_back(pool_.Allocate(owner()));
  return true;
}

void PageTable::Publish(std::span<const TokenId> tokens) {
  if (!caching_) return;
  ExtendKeys(tokens);
  for (; shared_ < std::ssize(tokens) / pool_.chunk_tokens(); ++shared_) {
    pages_[shared_] = pool_.Publish(pages_[shared_], keys_[shared_], owner());
  }
}

void PageTable::Close() {
  pool_.Release(pages_, user_);
  pages_.clear();
  shared_ = 0;
}

bool PageTable::LacksNextChunkOf(const PageTable& other, int length) const {
  const size_t next = other.shared_;
  return caching_ && other.caching_ && other.shared_ < length / pool_.chunk_tokens() &&
         next < std::min(keys_.size(), other.keys_.size()) && keys_[next] == other.keys_[next] &&
         !pool_.Find(keys_[next]);
}

}  // namespace reprise
