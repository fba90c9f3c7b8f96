#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/cache/pool/page_pool.h"

namespace reprise {

// One sequence's pages in the window tables: a page in each for a run of chunks, which slides
// along. It gives them back when it is closed or destroyed. Without window tables it holds nothing,
// and covers everything. Positions count chunks, and `keys` are those of the sequence's, from its
// first.
class WindowPages {
 public:
  // `pool` and `grid` outlive it.
  WindowPages(PagePool& pool, const CacheGrid& grid, const PageUser& user)
      : pool_(pool), grid_(grid), user_(user) {}
  WindowPages(const WindowPages&) = delete;
  WindowPages& operator=(const WindowPages&) = delete;
  ~WindowPages() { Close(); }

  int tables() const { return grid_.windows.tables; }
  int first() const { return first_; }
  int end() const { return tables() > 0 ? first_ + static_cast<int>(pages_.size()) / tables() : 0; }
  std::span<const int32_t> pages() const { return pages_; }
  // `chunk` is in the run, and `table` is from 1.
  int32_t PageOf(int chunk, int table) const { return pages_[IndexOf(chunk, table)]; }

  // How many available pages it takes to open at `boundary` and cover up to `end`.
  int PagesToOpen(std::span<const ChunkKey> keys, int boundary, int end) const;
  // Opening has two halves, so that no page is evicted before it can be shared. The first shares
  // what the pool has of the window before `boundary`. The second takes pages for the rest of it,
  // in order of chunk and then of table. The pool has enough.
  void Share(std::span<const ChunkKey> keys, int boundary);
  std::vector<int32_t> TakeUnshared();

  int PagesToCover(int end) const;
  // The pool has as many pages available as PagesToCover says.
  void Cover(int end);
  // Offers the cache the chunk, which is in the run, and whose rows are whole and canonical.
  void Publish(int chunk, const ChunkKey& key);
  // Gives back the chunks before `chunk`, which is at most `end()`.
  void DropBefore(int chunk);
  void Close() { DropBefore(end()); }

 private:
  static constexpr int32_t kUnshared = -1;

  int IndexOf(int chunk, int table) const { return (chunk - first_) * tables() + table - 1; }

  PagePool& pool_;
  const CacheGrid& grid_;
  const PageUser user_;
  int first_ = 0;
  std::vector<int32_t> pages_;  // [chunk - first_][table - 1]
};

}  // namespace reprise
