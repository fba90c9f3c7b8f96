#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace reprise {

// A bounded table of conversation records, named by their `tenant` and `conversation_id`. When it
// is full, the oldest record of the tenant that has the most goes, so no tenant can push another
// below an equal share. Not thread-safe.
template <typename Record>
class RecordTable {
 public:
  explicit RecordTable(size_t capacity) : capacity_(capacity) {}
  RecordTable(const RecordTable&) = delete;
  RecordTable& operator=(const RecordTable&) = delete;

  // Replaces any record of the same name. Returns the record that made room, if one did.
  std::optional<Record> Put(Record record) {
    Take(record.tenant, record.conversation_id);
    auto& [tenant, records] = *by_tenant_.try_emplace(record.tenant).first;
    sizes_.erase({records.size(), tenant});
    const auto added = records.insert(records.end(), std::move(record));
    sizes_.emplace(records.size(), tenant);
    by_name_.emplace(Name(added->tenant, added->conversation_id), added);
    if (size() <= capacity_) return std::nullopt;

    const auto [most, largest] = *sizes_.rbegin();
    const bool pays_itself = most > 1 && records.size() == most;
    const Record& oldest = (pays_itself ? records : by_tenant_.find(largest)->second).front();
    return Take(oldest.tenant, oldest.conversation_id);
  }

  // Null if there is none. Valid until that record is replaced or taken.
  const Record* Find(std::string_view tenant, std::string_view conversation_id) const {
    const auto found = by_name_.find(Name(tenant, conversation_id));
    return found == by_name_.end() ? nullptr : &*found->second;
  }

  std::optional<Record> Take(std::string_view tenant, std::string_view conversation_id) {
    const auto entry = by_name_.extract(Name(tenant, conversation_id));
    if (entry.empty()) return std::nullopt;
    const auto owner = by_tenant_.find(tenant);
    auto& [name, records] = *owner;
    Record record = std::move(*entry.mapped());
    sizes_.erase({records.size(), name});
    records.erase(entry.mapped());
    if (records.empty()) {
      by_tenant_.erase(owner);
    } else {
      sizes_.emplace(records.size(), name);
    }
    return record;
  }

  template <typename Filter>
  std::vector<Record> TakeIf(const Filter& filter) {
    std::vector<Name> names;
    ForEach([&](const Record& record) {
      if (filter(record)) names.emplace_back(record.tenant, record.conversation_id);
    });
    std::vector<Record> taken;
    taken.reserve(names.size());
    for (const auto& [tenant, id] : names) taken.push_back(*Take(tenant, id));
    return taken;
  }

  // Visits each tenant's records, the oldest first. `visit` must not change a record's name.
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (const auto& [tenant, records] : by_tenant_) {
      for (const Record& record : records) visit(record);
    }
  }
  template <typename Visit>
  void ForEach(const Visit& visit) {
    for (auto& [tenant, records] : by_tenant_) {
      for (Record& record : records) visit(record);
    }
  }

  size_t size() const { return by_name_.size(); }

 private:
  using Name = std::pair<std::string_view, std::string_view>;  // Views into a record.

  const size_t capacity_;
  std::map<std::string, std::list<Record>, std::less<>> by_tenant_;  // No list is empty.
  std::set<std::pair<size_t, std::string_view>> sizes_;              // Of those lists.
  absl::flat_hash_map<Name, typename std::list<Record>::iterator> by_name_;
};

}  // namespace reprise
