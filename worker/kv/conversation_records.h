#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"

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

// The records of the conversations that were active last. Not thread-safe.
class ConversationRecords {
 public:
  explicit ConversationRecords(size_t capacity) : capacity_(capacity) {}

  // Replaces any record of the same tenant and id. Returns the record that made room, if one did.
  std::optional<TurnRecord> Put(TurnRecord record);
  std::optional<TurnRecord> Take(std::string_view tenant, std::string_view conversation_id);
  std::vector<TurnRecord> TakeIf(const RecordFilter& filter);

  const std::list<TurnRecord>& oldest_first() const { return records_; }

 private:
  using Name = std::pair<std::string_view, std::string_view>;  // Views into a record.

  const size_t capacity_;
  std::list<TurnRecord> records_;
  absl::flat_hash_map<Name, std::list<TurnRecord>::iterator> by_name_;
};

}  // namespace reprise
