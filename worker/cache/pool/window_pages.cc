#include "worker/cache/pool/window_pages.h"

#include <algorithm>
#include <optional>

namespace reprise {

int WindowPages::PagesToOpen(std::span<const ChunkKey> keys, int boundary, int end) const {
  const int first = grid_.FirstWindowChunk(boundary);
  int pages = (end - first) * tables();
  for (int chunk = first; chunk < boundary; ++chunk) {
    for (int table = 1; table <= tables(); ++table) {
      const std::optional<int32_t> page = pool_.Find(KeyInTable(keys[chunk], table));
      pages -= page && pool_.IsPinned(*page);
    }
  }
  return pages;
}

void WindowPages::Share(std::span<const ChunkKey> keys, int boundary) {
  REPRISE_CHECK(pages_.empty());
  if (tables() == 0) return;
  first_ = grid_.FirstWindowChunk(boundary);
  for (int chunk = first_; chunk < boundary; ++chunk) {
    for (int table = 1; table <= tables(); ++table) {
      const std::optional<int32_t> page = pool_.Find(KeyInTable(keys[chunk], table));
      if (page) pool_.Pin(*page, user_.owner);
      pages_.push_back(page.value_or(kUnshared));
    }
  }
}

std::vector<int32_t> WindowPages::TakeUnshared() {
  std::vector<int32_t> taken;
  for (int32_t& page : pages_) {
    if (page == kUnshared) page = taken.emplace_back(pool_.Allocate(user_.owner));
  }
  return taken;
}

int WindowPages::PagesToCover(int end) const { return std::max(end - this->end(), 0) * tables(); }

void WindowPages::Cover(int end) {
  for (int missing = PagesToCover(end); missing > 0; --missing) {
    pages_.push_back(pool_.Allocate(user_.owner));
  }
}

void WindowPages::Publish(int chunk, const ChunkKey& key) {
  for (int table = 1; table <= tables(); ++table) {
    int32_t& page = pages_[IndexOf(chunk, table)];
    if (pool_.HoldsChunk(page)) continue;
    page = pool_.Publish(page, KeyInTable(key, table), user_.owner, table);
  }
}

void WindowPages::DropBefore(int chunk) {
  if (chunk <= first_) return;
  const auto dropped = std::span(pages_).first(IndexOf(chunk, 1));
  // The pool takes the leading pages that hold chunks for those that were used.
  std::ranges::stable_partition(dropped, [&](int32_t page) { return pool_.HoldsChunk(page); });
  pool_.Release(dropped, user_);
  pages_.erase(pages_.begin(), pages_.begin() + std::ssize(dropped));
  first_ = chunk;
}

}  // namespace reprise
