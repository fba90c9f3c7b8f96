#include "scheduler/fleet/conversation_table.h"

namespace reprise {

void ConversationTable::Put(std::string_view tenant, std::string_view id, const Record& record) {
  const Record* const present = Find(tenant, id);
  if (present != nullptr && present->worker != 0 &&
      present->updated_unix_ms > record.updated_unix_ms) {
    return;
  }
  Erase(tenant, id);
  const auto entry = entries_.insert(
      entries_.end(), {.tenant = std::string(tenant), .id = std::string(id), .record = record});
  by_name_[{entry->tenant, entry->id}] = entry;
  ++counts_[record.worker];
  if (entries_.size() > capacity_) Drop(entries_.begin());
}

const ConversationTable::Record* ConversationTable::Find(std::string_view tenant,
                                                         std::string_view id) const {
  const auto found = by_name_.find({tenant, id});
  return found == by_name_.end() ? nullptr : &found->second->record;
}

void ConversationTable::Erase(std::string_view tenant, std::string_view id) {
  if (const auto found = by_name_.find({tenant, id}); found != by_name_.end()) Drop(found->second);
}

void ConversationTable::EraseTenant(std::string_view tenant) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = entry->tenant == tenant ? Drop(entry) : std::next(entry);
  }
}

void ConversationTable::Orphan(WorkerId worker) {
  if (counts_.erase(worker) == 0) return;
  for (Entry& entry : entries_) {
    if (entry.record.worker == worker) entry.record.worker = 0;
  }
}

int64_t ConversationTable::CountOn(WorkerId worker) const {
  const auto found = counts_.find(worker);
  return found == counts_.end() ? 0 : found->second;
}

ConversationTable::Entries::iterator ConversationTable::Drop(Entries::iterator entry) {
  if (entry->record.worker != 0) --counts_[entry->record.worker];
  by_name_.erase({entry->tenant, entry->id});
  return entries_.erase(entry);
}

}  // namespace reprise
