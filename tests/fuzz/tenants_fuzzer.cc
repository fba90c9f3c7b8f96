// The input is a tenants file. A running scheduler reads it again whenever it changes.
#include "scheduler/tenants/tenant_directory.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {

void Fuzz(std::string_view input) {
  const StatusOr<TenantsByKey> tenants = ParseTenants(input);
  if (IsRefusal(tenants.status())) return;
  absl::flat_hash_map<std::string, const Tenant*> by_name;
  for (const auto& [hash, tenant] : *tenants) {
    REPRISE_CHECK(hash.size() == 64 && hash.find_first_not_of("0123456789abcdef") == hash.npos);
    // The name is what keeps caches apart.
    REPRISE_CHECK(!tenant->name.empty() && IsUtf8(tenant->name));
    REPRISE_CHECK(by_name.emplace(tenant->name, tenant.get()).first->second == tenant.get());
    REPRISE_CHECK(tenant->weight > 0 && tenant->tokens_per_minute.value_or(1) > 0);
    REPRISE_CHECK(tenant->max_concurrent.value_or(1) > 0 && tenant->max_queued.value_or(1) > 0);
  }
}

}  // namespace reprise
