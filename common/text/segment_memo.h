#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/token.h"

namespace reprise {

// Remembers the ids of stretches of text, so that a conversation's history is encoded once. A hit
// compares the whole text, never a hash alone. Tenants share the space but no entries, so timing
// tells one nothing of what another wrote. The least recently used entries go first.
//
// Thread-safe. One memo can serve any number of tokenizers: see EncodeOptions.
class SegmentMemo {
 public:
  struct Key {
    uint64_t tokenizer;  // Unique within the process.
    std::string_view tenant;
    std::string_view text;
  };
  struct Stats {
    size_t bytes = 0;
    uint64_t hits = 0;
    uint64_t misses = 0;
  };

  // `max_bytes` bounds the text, the ids and the bookkeeping together.
  explicit SegmentMemo(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Appends the ids remembered for `key`, and says whether there were any.
  bool Append(const Key& key, std::vector<TokenId>& ids);
  void Remember(const Key& key, std::span<const TokenId> ids);

  // Drops every copy of the text of the tenants that `is_purged` names.
  void Forget(const std::function<bool(const std::string& tenant)>& is_purged);

  Stats stats() const;

 private:
  using Index = std::tuple<uint64_t, std::string_view, std::string_view>;
  struct Entry {
    uint64_t tokenizer;
    std::string tenant;
    std::string text;
    std::vector<TokenId> ids;

    Index index() const { return {tokenizer, tenant, text}; }
    size_t bytes() const;
  };
  using Entries = std::list<Entry>;

  Entries::iterator Drop(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t max_bytes_;
  mutable absl::Mutex mutex_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);  // The most recently used first.
  absl::flat_hash_map<Index, Entries::iterator> by_index_ ABSL_GUARDED_BY(mutex_);
  Stats stats_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
