#include "scheduler/fleet/conversation_table.h"

namespace reprise {

void ConversationTable::Put(std::string_view tenant, std::string_view id, const Record& record) {
  const Record* const present = Find(tenant, id);
  if (present != nullptr && present->worker != 0 &&
      present->updated_unix_ms > record.updated_unix_ms) {
    return;
  }
  Erase(tenant, id);
  ++counts_[record.worker];
  const std::optional<Entry> evicted = entries_.Put(
      {.tenant = std::string(tenant), .conversation_id = std::string(id), .record = record});
  if (evicted) Uncount(*evicted);
}

const ConversationTable::Record* ConversationTable::Find(std::string_view tenant,
                                                         std::string_view id) const {
  const Entry* const entry = entries_.Find(tenant, id);
  return entry == nullptr ? nullptr : &entry->record;
}

void ConversationTable::Erase(std::string_view tenant, std::string_view id) {
  if (const std::optional<Entry> entry = entries_.Take(tenant, id)) Uncount(*entry);
}

void ConversationTable::MarkDeleted(std::string_view tenant, std::string_view id) {
  std::optional<Entry> entry = entries_.Take(tenant, id);
  if (!entry) return;
  Uncount(*entry);
  entry->record = {.updated_unix_ms = entry->record.updated_unix_ms, .deleted = true};
  entries_.Put(*std::move(entry));
}

void ConversationTable::EraseTenant(std::string_view tenant) {
  const auto is_tenants = [&](const Entry& entry) { return entry.tenant == tenant; };
  for (const Entry& entry : entries_.TakeIf(is_tenants)) Uncount(entry);
}

void ConversationTable::EraseOrphans(const TenantSet& tenants) {
  auto is_named = NamesOf(tenants);
  entries_.TakeIf(
      [&](const Entry& entry) { return entry.record.worker == 0 && is_named(entry.tenant); });
}

void ConversationTable::Orphan(WorkerId worker) {
  if (counts_.erase(worker) == 0) return;
  entries_.ForEach([worker](Entry& entry) {
    if (entry.record.worker == worker) entry.record.worker = 0;
  });
}

int64_t ConversationTable::CountOn(WorkerId worker) const {
  const auto found = counts_.find(worker);
  return found == counts_.end() ? 0 : found->second;
}

void ConversationTable::Uncount(const Entry& entry) {
  if (entry.record.worker != 0) --counts_[entry.record.worker];
}

}  // namespace reprise
