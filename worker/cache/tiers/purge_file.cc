#include "worker/cache/tiers/purge_file.h"

#include <xxhash.h>

#include <array>
#include <cstring>
#include <string>

#include "common/base/log.h"
#include "common/cache/store_names.h"
#include "worker/cache/tiers/chunk_kind.h"
#include "worker/cache/tiers/store_file.h"

namespace reprise {
namespace {

// Neither of these has gaps, and integers are little-endian.
struct PurgesHead {
  std::array<char, 8> magic = {'R', 'E', 'P', 'R', 'I', 'S', 'P', 'G'};
  uint64_t version = kStoreFormat;
  uint64_t checksum = 0;  // Of the entries.
};
struct PurgeEntry {
  TenantTag tenant{};
  int64_t unix_ms = 0;
};

std::string PurgesHeadFor(std::string_view entries) {
  return std::string(
      StoredBytes(PurgesHead{.checksum = XXH3_64bits(entries.data(), entries.size())}));
}

}  // namespace

TenantSet MissedPurges(const Purges& own, const Purges& others) {
  TenantSet missed;
  for (const auto& [tenant, unix_ms] : others) {
    const auto found = own.find(tenant);
    if (found == own.end() || found->second < unix_ms) missed.insert(tenant);
  }
  return missed;
}

void MergePurges(const Purges& others, Purges& own) {
  for (const TenantTag tenant : MissedPurges(own, others)) own[tenant] = others.at(tenant);
}

StatusOr<Purges> ReadPurges(const std::filesystem::path& folder) {
  const StatusOr<std::string> content = ReadStoreFile(folder / kPurgesFileName);
  if (absl::IsNotFound(content.status())) return Purges();
  RETURN_IF_ERROR(content.status());
  std::string_view entries = *content;
  entries.remove_prefix(std::min(entries.size(), sizeof(PurgesHead)));
  if (!content->starts_with(PurgesHeadFor(entries))) {
    LogWarning("the list of a store's purges is damaged", {{"folder", folder.string()}});
    return Purges();
  }
  Purges purges;
  for (PurgeEntry entry; entries.size() >= sizeof entry; entries.remove_prefix(sizeof entry)) {
    std::memcpy(&entry, entries.data(), sizeof entry);
    purges[entry.tenant] = entry.unix_ms;
  }
  return purges;
}

Status WritePurges(const std::filesystem::path& folder, const Purges& purges) {
  std::string entries;
  for (const auto& [tenant, unix_ms] : purges) entries += StoredBytes(PurgeEntry{tenant, unix_ms});
  RETURN_IF_ERROR(
      ReplaceStoreFile(folder / kPurgesFileName, PurgesHeadFor(entries) + entries).status());
  return SyncFolder(folder);
}

}  // namespace reprise
