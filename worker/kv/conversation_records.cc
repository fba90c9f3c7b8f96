#include "worker/kv/conversation_records.h"

namespace reprise {

std::optional<TurnRecord> ConversationRecords::Put(TurnRecord record) {
  Take(record.tenant, record.conversation_id);
  const auto added = records_.insert(records_.end(), std::move(record));
  by_name_.emplace(Name(added->tenant, added->conversation_id), added);
  if (records_.size() <= capacity_) return std::nullopt;
  return Take(records_.front().tenant, records_.front().conversation_id);
}

std::optional<TurnRecord> ConversationRecords::Take(std::string_view tenant,
                                                    std::string_view conversation_id) {
  const auto entry = by_name_.extract(Name(tenant, conversation_id));
  if (entry.empty()) return std::nullopt;
  TurnRecord record = std::move(*entry.mapped());
  records_.erase(entry.mapped());
  return record;
}

std::vector<TurnRecord> ConversationRecords::TakeIf(const RecordFilter& filter) {
  std::vector<TurnRecord> taken;
  for (auto next = records_.begin(); next != records_.end();) {
    const TurnRecord& record = *next++;
    if (filter(record)) taken.push_back(*Take(record.tenant, record.conversation_id));
  }
  return taken;
}

}  // namespace reprise
