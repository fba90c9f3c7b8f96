#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "common/cache/record_table.h"
#include "common/cache/tenant_share.h"

namespace reprise {

// Names one connection to one process of a worker. Never reused, and never 0.
using WorkerId = uint64_t;

// The newest record of each conversation, over all workers. It is bounded as a RecordTable is. Not
// thread-safe.
class ConversationTable {
 public:
  struct Record {
    WorkerId worker = 0;  // 0 once the worker has gone.
    uint64_t pool = 0;    // Stands for the model and the fingerprint, and outlasts the worker.
    int tokens = 0;
    int canonical_end = 0;
    int64_t updated_unix_ms = 0;
    bool deleted = false;
    std::optional<std::string> fingerprint;  // Set where it is not the worker's.
    std::string adapter;                     // Its hash. These two are empty for the model itself.
    std::string adapter_name;
  };

  explicit ConversationTable(size_t capacity) : entries_(capacity) {}

  // Keeps the present record instead, if that is newer and its worker is still there.
  void Put(std::string_view tenant, std::string_view id, const Record& record);
  // Null if there is none. Valid until the next change.
  const Record* Find(std::string_view tenant, std::string_view id) const;

  void Erase(std::string_view tenant, std::string_view id);
  // Leaves a record that has no worker and is marked deleted, until a later turn replaces it.
  void MarkDeleted(std::string_view tenant, std::string_view id);
  // These three take time linear in the table's size.
  void EraseTenant(std::string_view tenant);
  void EraseOrphans(const TenantSet& tenants);
  void Orphan(WorkerId worker);

  int64_t CountOn(WorkerId worker) const;
  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    std::string tenant;
    std::string conversation_id;
    Record record;
  };

  void Uncount(const Entry& entry);

  RecordTable<Entry> entries_;
  absl::flat_hash_map<WorkerId, int64_t> counts_;
};

}  // namespace reprise
