#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "worker/cache/pool/page_pool.h"

namespace reprise {

// One sequence's first page table. It gives its pages back when it is closed or destroyed. The
// `tokens` of every call are the start of that same sequence. Lengths and offsets count tokens.
class PageTable {
 public:
  // Until StartCaching, it neither reads nor writes the cache. `pool` outlives the table.
  PageTable(PagePool& pool, const PageUser& user) : pool_(pool), user_(user) {}
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable() { Close(); }

  const Owner& owner() const { return user_.owner; }

  // `tenant` is the owner's name.
  void StartCaching(std::string_view tenant, std::string_view cache_salt,
                    std::string_view adapter_hash = {});
  void StopCaching() { caching_ = false; }
  bool caching() const { return caching_; }

  // How much of `tokens` the cache holds now: a multiple of the chunk size.
  int CachedPrefix(std::span<const TokenId> tokens);

  // Of the full chunks that CachedPrefix and Publish have seen.
  std::span<const ChunkKey> keys() const { return keys_; }

  // Open shares the cached pages below `offset` and takes new ones up to `length`. It may be called
  // if the pool has as many pages available as PagesToOpen says. The table is closed, and `offset`
  // is on the grid and within what CachedPrefix has just returned.
  int PagesToOpen(int offset, int length) const;
  void Open(int offset, int length);
  bool Covers(int length) const { return PagesFor(length) <= std::ssize(pages_); }
  // Grows to hold `length` tokens, or does nothing and returns false.
  bool Cover(int length);
  // Offers the cache the full chunks of `tokens`, whose rows are canonical and in this table.
  void Publish(std::span<const TokenId> tokens);
  void Close();

  std::span<const int32_t> pages() const { return pages_; }
  // The pages of the first `length` tokens.
  std::span<const int32_t> Covering(int length) const { return pages().first(PagesFor(length)); }

  // Whether the next chunk that `other` will publish is one of this sequence's, within its first
  // `length` tokens, and is not cached already.
  bool LacksNextChunkOf(const PageTable& other, int length) const;

 private:
  int PagesFor(int length) const;
  void ExtendKeys(std::span<const TokenId> tokens);

  PagePool& pool_;
  const PageUser user_;
  bool caching_ = false;
  ChunkKey root_{};
  std::vector<ChunkKey> keys_;  // Of the full chunks seen so far.
  std::vector<int32_t> pages_;
  int shared_ = 0;  // The leading pages that hold cached chunks.
};

}  // namespace reprise
