#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "scheduler/tenants/tenants_file.h"

namespace reprise {

// Says whose key a request bears. Thread-safe.
class TenantDirectory {
 public:
  // With an empty path, every caller is the tenant "default", an admin.
  explicit TenantDirectory(std::filesystem::path file) : file_(std::move(file)) {}

  // Reads the file, if there is one and it has changed. Fails for as long as the file is
  // unreadable, which changes nothing, or rejected, which leaves what KeepStillListed does. Before
  // the first success there are no tenants. For one thread at a time.
  Status Refresh();
  // The `adapters` of all tenants in the last file that was accepted. For the same thread.
  const AdapterNames& listed_adapters() const { return listed_adapters_; }

  // `authorization` is the header's value. UNAUTHENTICATED unless it is "Bearer " and a known key.
  StatusOr<Caller> Authenticate(std::string_view authorization) const;

  // The caller with the rights that its key has now. UNAUTHENTICATED if the key is no longer that
  // tenant's.
  StatusOr<Caller> Confirm(Caller caller) const;

 private:
  const std::filesystem::path file_;
  // These three belong to the thread that calls Refresh.
  std::optional<std::string> content_;  // As last read.
  Status verdict_;
  AdapterNames listed_adapters_;
  mutable absl::Mutex mutex_;
  TenantsByKey tenants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
