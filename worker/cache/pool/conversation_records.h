#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "common/cache/record_table.h"
#include "common/cache/tenant_share.h"

namespace reprise {

// The kind of worker that made a record.
struct RecordOrigin {
  uint64_t kind = 0;        // ChunkKind::Hash
  std::string fingerprint;  // Empty if its store does not tell.
};

// Both are empty for the model itself.
struct AdapterUsed {
  std::string name;
  std::string hash;
};

// What a conversation's latest turn on this worker left. Reuse never depends on it.
struct TurnRecord {
  std::string tenant;
  std::string conversation_id;
  int tokens = 0;  // Whose rows were computed: the prompt, and the reply less its last token.
  int canonical_end = 0;
  absl::Time updated;
  bool memory_only = false;  // It is never written to a disk.
  AdapterUsed adapter;
  // Set if it was made under another fingerprint than this worker's.
  std::optional<RecordOrigin> foreign;
};

using RecordFilter = std::function<bool(const TurnRecord&)>;

// `tenants` outlives the filter.
inline RecordFilter RecordsOf(const TenantSet& tenants) {
  return [is_named = NamesOf(tenants)](const TurnRecord& record) mutable {
    return is_named(record.tenant);
  };
}

// The records of the conversations that were active last.
using ConversationRecords = RecordTable<TurnRecord>;

}  // namespace reprise
