#include "worker/cache/pool/state_pages.h"

#include <algorithm>
#include <utility>

namespace reprise {

int StatePages::held() const {
  return running_.size() + latest_.pages.size() + unsettled_.size() * tables() + blanks_.size();
}

std::vector<int32_t> StatePages::pages() const {
  std::vector<int32_t> all = running_;
  const auto add = [&](std::span<const int32_t> more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  add(latest_.pages);
  for (const Saved& saved : unsettled_) add(saved.pages);
  add(blanks_);
  return all;
}

int StatePages::PagesToOpen(std::span<const ChunkKey> keys, int boundary, int blanks) const {
  int pages = grid_.states.running_pages() + blanks * tables();
  for (int index = 0; boundary > 0 && index < tables(); ++index) {
    const std::optional<int32_t> page = pool_.Find(KeyOf(keys, boundary, index));
    pages += !page || !pool_.IsPinned(*page);
  }
  return pages;
}

void StatePages::Share(std::span<const ChunkKey> keys, int boundary) {
  REPRISE_CHECK(held() == 0);
  latest_.boundary = boundary;
  position_ = boundary * grid_.chunk_tokens;
  started_ = false;
  for (int index = 0; boundary > 0 && index < tables(); ++index) {
    const std::optional<int32_t> page = pool_.Find(KeyOf(keys, boundary, index));
    if (page) pool_.Pin(*page, user_.owner);
    latest_.pages.push_back(page.value_or(kUnshared));
  }
}

std::vector<int32_t> StatePages::TakeUnshared(int blanks) {
  std::vector<int32_t> taken;
  for (int32_t& page : latest_.pages) {
    if (page == kUnshared) page = taken.emplace_back(pool_.Allocate(user_.owner));
  }
  Take(grid_.states.running_pages(), running_);
  Take(blanks * tables(), blanks_);
  return taken;
}

void StatePages::Take(int count, std::vector<int32_t>& pages) {
  for (; count > 0; --count) pages.push_back(pool_.Allocate(user_.owner));
}

void StatePages::Release(std::vector<int32_t>& pages) {
  // The pool takes the leading pages that hold chunks for those that were used.
  std::ranges::stable_partition(pages, [&](int32_t page) { return pool_.HoldsChunk(page); });
  pool_.Release(pages, user_);
  pages.clear();
}

void StatePages::DropBlanks() { Release(blanks_); }

void StatePages::Close() {
  Release(running_);
  Release(latest_.pages);
  for (Saved& saved : std::exchange(unsettled_, {})) Release(saved.pages);
  DropBlanks();
}

void StatePages::Prepare(int position, int count) {
  while (!unsettled_.empty() && unsettled_.back().boundary * grid_.chunk_tokens > position) {
    blanks_.insert(blanks_.end(), unsettled_.back().pages.begin(), unsettled_.back().pages.end());
    unsettled_.pop_back();
  }
  // As with windows, other tenants' cached chunks do not make room, but what this frees does.
  int freed = 0;
  const auto has_room = [&] {
    return std::max(freed, pool_.available_pages() - pool_.ReservedPages()) >= tables();
  };
  while (std::ssize(blanks_) < count * tables()) {
    if (!has_room() && blanks_.empty() && started_) {
      const int before = pool_.available_pages();
      Release(latest_.pages);
      freed = pool_.available_pages() - before;
    }
    if (!has_room()) return;
    Take(tables(), blanks_);
    freed = 0;
  }
}

void StatePages::Plan(int last_sure, std::span<const int> boundaries, StatePlan& plan) {
  if (tables() == 0) return;
  const std::span<const int32_t> state = running().first(tables());
  plan.AddRun(position_, started_ ? state : latest_.pages, running().subspan(tables()));
  // The last sure row stays among the recent ones, since a row whose pick is void runs again.
  const int next = BlockStart(last_sure);
  if (next > (started_ ? position_ : 0)) plan.AddSave(next, state);
  position_ = next;
  started_ = true;

  for (const int boundary : boundaries) {
    if (blanks_.empty()) break;
    Saved saved{boundary, {blanks_.end() - tables(), blanks_.end()}};
    blanks_.resize(blanks_.size() - tables());
    plan.AddSave(boundary * grid_.chunk_tokens, saved.pages);
    unsettled_.insert(std::ranges::upper_bound(unsettled_, boundary, {}, &Saved::boundary),
                      std::move(saved));
  }
}

std::optional<int> StatePages::SettleNext(int boundary) {
  if (unsettled_.empty() || unsettled_.front().boundary > boundary) return std::nullopt;
  Release(latest_.pages);
  latest_ = std::move(unsettled_.front());
  unsettled_.erase(unsettled_.begin());
  return latest_.boundary;
}

void StatePages::PublishLatest(std::span<const ChunkKey> keys) {
  for (int index = 0; index < std::ssize(latest_.pages); ++index) {
    int32_t& page = latest_.pages[index];
    if (pool_.HoldsChunk(page)) continue;
    page = pool_.Publish(page, KeyOf(keys, latest_.boundary, index), user_.owner,
                         grid_.tables() + index);
  }
}

}  // namespace reprise
