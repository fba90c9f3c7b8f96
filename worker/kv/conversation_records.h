#pragma once

#include <functional>
#include <string>

#include "absl/time/time.h"
#include "common/cache/record_table.h"

namespace reprise {

// What a conversation's latest turn on this worker left. Reuse never depends on it.
struct TurnRecord {
  std::string tenant;
  std::string conversation_id;
  int tokens = 0;  // Whose rows were computed: the prompt, and the reply less its last token.
  int canonical_end = 0;
  absl::Time updated;
};

using RecordFilter = std::function<bool(const TurnRecord&)>;

// The records of the conversations that were active last.
using ConversationRecords = RecordTable<TurnRecord>;

}  // namespace reprise
