#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/base/task_queue.h"
#include "common/cache/tenant_share.h"
#include "scheduler/receipts/receipt_backlog.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// Appends receipts to the files of --receipts, from a thread of its own. Each file is one tenant's,
// and is named for when its first request arrived, so that any scheduler can carry out a purge from
// the names alone. Thread-safe, and only the destructor blocks, to write what is left.
class ReceiptLog {
 public:
  using Purges = std::map<TenantTag, int64_t>;  // In milliseconds since 1970.

  // With an empty `folder` it does nothing. `on_dropped` is called, on any thread, for each receipt
  // that the disk does not take, or for which a ReceiptBacklog of `waiting_bytes` has no room.
  ReceiptLog(std::filesystem::path folder, std::function<void()> on_dropped,
             size_t waiting_bytes = 64 << 20);

  // Makes the folder, and fails if no file can be written there.
  Status Open() const;
  bool enabled() const { return thread_.has_value(); }

  // Leaves it out if the tenant has been purged since the request arrived.
  void Append(const Tenant& tenant, absl::Time arrived_at, std::string receipt);
  // Removes the files that each tenant had at its purge, unless that was done already, and then
  // calls `done`, if it is set.
  void Purge(Purges purges, std::function<void(const Status&)> done = nullptr);

 private:
  struct OpenFile {
    std::filesystem::path path;
    int64_t begun_ms = 0;
    absl::CivilDay day;
  };

  // These run on the thread.
  Status Write(TenantTag tenant, absl::Time arrived_at, std::string_view line);
  Status RemoveFiles(const Purges& purges) const;
  void NoteOutcome(const Status& outcome);

  const std::filesystem::path folder_;
  const std::function<void()> on_dropped_;
  const std::string run_;  // Tells its files from other schedulers'.
  ReceiptBacklog backlog_;

  // These belong to the thread.
  std::map<TenantTag, OpenFile> files_;
  Purges purged_;
  Status last_removal_;  // One that failed is tried again.
  bool is_failing_ = false;

  std::optional<TaskQueue> thread_;  // Last, so that it stops first.
};

}  // namespace reprise
