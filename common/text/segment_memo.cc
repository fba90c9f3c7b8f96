#include "common/text/segment_memo.h"

namespace reprise {

size_t SegmentMemo::Entry::bytes() const {
  constexpr size_t kBookkeeping = 256;  // The list node, the index slot and allocators' headers.
  return kBookkeeping + tenant.size() + text.size() + ids.size() * sizeof(TokenId);
}

bool SegmentMemo::Append(const Key& key, std::vector<TokenId>& ids) {
  const absl::MutexLock lock(&mutex_);
  const auto found = by_index_.find(Index(key.tokenizer, key.tenant, key.text));
  if (found == by_index_.end()) {
    ++stats_.misses;
    return false;
  }
  ++stats_.hits;
  entries_.splice(entries_.begin(), entries_, found->second);
  ids.insert(ids.end(), found->second->ids.begin(), found->second->ids.end());
  return true;
}

void SegmentMemo::Remember(const Key& key, std::span<const TokenId> ids) {
  Entries fresh;
  fresh.push_back(
      {key.tokenizer, std::string(key.tenant), std::string(key.text), {ids.begin(), ids.end()}});
  const size_t bytes = fresh.front().bytes();
  if (bytes > max_bytes_ / 8) return;  // One entry may not push out most of the others.

  const absl::MutexLock lock(&mutex_);
  if (!by_index_.try_emplace(fresh.front().index(), fresh.begin()).second) return;
  entries_.splice(entries_.begin(), fresh);
  stats_.bytes += bytes;
  while (stats_.bytes > max_bytes_) Drop(std::prev(entries_.end()));
}

void SegmentMemo::Forget(const std::function<bool(const std::string&)>& is_purged) {
  const absl::MutexLock lock(&mutex_);
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = is_purged(entry->tenant) ? Drop(entry) : std::next(entry);
  }
}

SegmentMemo::Stats SegmentMemo::stats() const {
  const absl::MutexLock lock(&mutex_);
  return stats_;
}

SegmentMemo::Entries::iterator SegmentMemo::Drop(Entries::iterator entry) {
  stats_.bytes -= entry->bytes();
  by_index_.erase(entry->index());
  return entries_.erase(entry);
}

}  // namespace reprise
