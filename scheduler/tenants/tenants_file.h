// The text of a tenants file, which docs/reference/tenants.md describes.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

struct TenantEntry {
  Tenant tenant;
  std::vector<std::string> key_hashes;  // Empty if all its keys are revoked.
};

// Tenants by the hash of each of their keys.
using TenantsByKey = absl::flat_hash_map<std::string, std::shared_ptr<const Tenant>>;

// A key's SHA-256, in lower-case hex.
std::string KeyHash(std::string_view key);

// INVALID_ARGUMENT names the entry and the field.
StatusOr<std::vector<TenantEntry>> ParseTenantEntries(std::string_view json);
StatusOr<TenantsByKey> ParseTenants(std::string_view json);

// What is left of `tenants` under a file that was rejected, which can take rights away but grants
// none. A key stays if the file lists it under the same name, and is an admin's only if the file
// still says so. Text that is not JSON may be half-written, and takes nothing away.
TenantsByKey KeepStillListed(const TenantsByKey& tenants, std::string_view rejected);

}  // namespace reprise
