#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "common/cache/tenant_share.h"
#include "worker/constraint/compiled_grammar.h"
#include "worker/constraint/lazy.h"

namespace reprise {

// Each tenant's recent grammars. No tenant gains from another's, for the time saved would show what
// that one has sent. When it is full, the tenant that has the most gives way.
class GrammarCache {
 public:
  using Grammar = std::shared_ptr<Lazy<CompiledGrammar>>;

  // The size is that of the keys.
  explicit GrammarCache(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // The entry for `key`, which is null if it is new. It is valid until the next call.
  Grammar& Use(TenantTag tenant, std::string key);
  void Purge(const TenantSet& tenants);

 private:
  struct Entry {
    std::string key;
    Grammar grammar;
  };
  struct Shelf {
    std::list<Entry> entries;  // The most recently used comes last.
    absl::flat_hash_map<std::string_view, std::list<Entry>::iterator> places;
    int64_t bytes = 0;
  };

  void EvictOne();

  const int64_t max_bytes_;
  int64_t bytes_ = 0;
  std::map<TenantTag, Shelf> shelves_;
};

}  // namespace reprise
