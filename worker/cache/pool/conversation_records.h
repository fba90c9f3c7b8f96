#pragma once

#include <functional>
#include <string>

#include "absl/time/time.h"
#include "common/cache/record_table.h"
#include "common/cache/tenant_share.h"

namespace reprise {

// What a conversation's latest turn on this worker left. Reuse never depends on it.
struct TurnRecord {
  std::string tenant;
  std::string conversation_id;
  int tokens = 0;  // Whose rows were computed: the prompt, and the reply less its last token.
  int canonical_end = 0;
  absl::Time updated;
  bool memory_only = false;  // It is never written to a disk.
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
