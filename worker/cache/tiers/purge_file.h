// The purges that a store has undergone, in the format that docs/reference/kv-format.md defines.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>

#include "common/base/status.h"
#include "common/cache/tenant_share.h"

namespace reprise {

// The latest purge of each tenant, in milliseconds since 1970 by the clock of whoever ordered it.
using Purges = std::map<TenantTag, int64_t>;

// The tenants of which `others` has a later purge than `own`.
TenantSet MissedPurges(const Purges& own, const Purges& others);
void MergePurges(const Purges& others, Purges& own);

// A file that is missing or damaged has none, so the store is purged once more. Both calls block.
StatusOr<Purges> ReadPurges(const std::filesystem::path& folder);
Status WritePurges(const std::filesystem::path& folder, const Purges& purges);

}  // namespace reprise
