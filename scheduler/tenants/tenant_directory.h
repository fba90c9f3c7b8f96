#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// Tenants by the SHA-256 of each of their keys, in lower-case hex.
using TenantsByKey = absl::flat_hash_map<std::string, std::shared_ptr<const Tenant>>;

// Reads the text of a tenants file. INVALID_ARGUMENT names the entry and the field.
StatusOr<TenantsByKey> ParseTenants(std::string_view json);

// Says whose key a request bears. Thread-safe.
class TenantDirectory {
 public:
  // With an empty path, every caller is the tenant "default", an admin.
  explicit TenantDirectory(std::filesystem::path file) : file_(std::move(file)) {}

  // Reads the file, if there is one and it has changed. On an error the tenants stay as they were:
  // before the first success, there are none.
  Status Refresh();

  // `authorization` is the header's value. UNAUTHENTICATED unless it is "Bearer " and a known key.
  StatusOr<std::shared_ptr<const Tenant>> Authenticate(std::string_view authorization) const;

 private:
  const std::filesystem::path file_;
  mutable absl::Mutex mutex_;
  std::optional<std::string> content_ ABSL_GUARDED_BY(mutex_);
  TenantsByKey tenants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
