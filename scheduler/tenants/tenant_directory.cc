#include "scheduler/tenants/tenant_directory.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/sha256.h"

namespace reprise {
namespace {

struct TenantEntry {
  Tenant tenant;
  std::vector<std::string> key_hashes;
};

template <typename Integer>
Status ReadQuota(const Json& value, std::optional<Integer>& quota) {
  if (!value.is_number_integer() || value < 1 || value > std::numeric_limits<Integer>::max()) {
    return InvalidArgument("expected a positive integer, not {}", DumpJson(value));
  }
  quota = value.get<Integer>();
  return OkStatus();
}

// A list lets a tenant have an old key and a new one for a while.
Status ReadKeyHashes(const Json& value, std::vector<std::string>& hashes) {
  for (const Json& hash : value.is_array() ? value : Json::array({value})) {
    const std::string text = hash.is_string() ? hash.get<std::string>() : "";
    if (text.size() != 2 * sizeof(Sha256Digest) ||
        !std::ranges::all_of(text, absl::ascii_isxdigit)) {
      // The value is not shown, in case it is the key itself.
      return InvalidArgument("expected the SHA-256 of a key in 64 hex digits, or a list of them");
    }
    hashes.push_back(absl::AsciiStrToLower(text));
  }
  return OkStatus();
}

Status ReadTenantField(const std::string& field, const Json& value, TenantEntry& entry) {
  Tenant& tenant = entry.tenant;
  if (field == "key_sha256") return ReadKeyHashes(value, entry.key_hashes);
  if (field == "max_concurrent") return ReadQuota(value, tenant.max_concurrent);
  if (field == "max_queued") return ReadQuota(value, tenant.max_queued);
  if (field == "tokens_per_minute") return ReadQuota(value, tenant.tokens_per_minute);
  if (field == "name") {
    if (!value.is_string()) return InvalidArgument("expected a string, not {}", DumpJson(value));
    tenant.name = value.get<std::string>();
  } else if (field == "weight") {
    if (!value.is_number() || value < 1e-3 || value > 1e6) {
      return InvalidArgument("expected a number from 0.001 to 1000000, not {}", DumpJson(value));
    }
    tenant.weight = value.get<double>();
  } else if (field == "admin") {
    if (!value.is_boolean()) return InvalidArgument("expected a boolean, not {}", DumpJson(value));
    tenant.admin = value.get<bool>();
  } else {
    return InvalidArgument(
        "unknown; a tenant has name, key_sha256, weight, admin, max_concurrent, max_queued and "
        "tokens_per_minute");
  }
  return OkStatus();
}

StatusOr<TenantEntry> ReadTenantEntry(const Json& object, std::string_view path) {
  if (!object.is_object()) return InvalidArgument("{} is not an object", path);
  TenantEntry entry;
  for (const auto& [field, value] : object.items()) {
    if (value.is_null()) continue;
    RETURN_IF_ERROR(
        WithContext(ReadTenantField(field, value, entry), fmt::format("{}.{}", path, field)));
  }
  if (entry.tenant.name.empty()) return InvalidArgument("{} has no name", path);
  if (entry.key_hashes.empty()) return InvalidArgument("{} has no key_sha256", path);
  return entry;
}

}  // namespace

StatusOr<TenantsByKey> ParseTenants(std::string_view json) {
  ASSIGN_OR_RETURN(const Json file, ParseJson(json));
  const auto list = file.find("tenants");
  if (list == file.end() || !list->is_array()) {
    return InvalidArgument("expected an object with a list named \"tenants\"");
  }
  TenantsByKey tenants;
  absl::flat_hash_set<std::string> names;
  for (const Json& object : *list) {
    const std::string path = fmt::format("tenants[{}]", names.size());
    ASSIGN_OR_RETURN(TenantEntry entry, ReadTenantEntry(object, path));
    const auto tenant = std::make_shared<const Tenant>(std::move(entry.tenant));
    if (!names.insert(tenant->name).second) {
      return InvalidArgument("{} repeats the name \"{}\"", path, tenant->name);
    }
    for (const std::string& hash : entry.key_hashes) {
      if (const auto [owner, is_new] = tenants.emplace(hash, tenant); !is_new) {
        return InvalidArgument("{} repeats a key of \"{}\"", path, owner->second->name);
      }
    }
  }
  return tenants;
}

Status TenantDirectory::Refresh() {
  if (file_.empty()) return OkStatus();
  // Content is compared because times say little: a mounted Secret changes by a swap of links.
  ASSIGN_OR_RETURN(std::string content, ReadFile(file_));
  if (absl::ReaderMutexLock lock(&mutex_); content == content_) return OkStatus();

  StatusOr<TenantsByKey> tenants = ParseTenants(content);
  RETURN_IF_ERROR(WithContext(tenants.status(), file_.string()));
  LogInfo("read the tenants", {{"file", file_.string()}, {"keys", tenants->size()}});
  absl::MutexLock lock(&mutex_);
  content_ = std::move(content);
  tenants_ = *std::move(tenants);
  return OkStatus();
}

StatusOr<std::shared_ptr<const Tenant>> TenantDirectory::Authenticate(
    std::string_view authorization) const {
  static const auto everyone =
      std::make_shared<const Tenant>(Tenant{.name = "default", .admin = true});
  if (file_.empty()) return everyone;

  constexpr absl::string_view kScheme = "Bearer ";
  const absl::string_view header(authorization.data(), authorization.size());
  if (!absl::StartsWithIgnoreCase(header, kScheme)) {
    return Unauthenticated("send a key as `authorization: Bearer KEY`");
  }
  const std::string key(absl::StripAsciiWhitespace(header.substr(kScheme.size())));
  // The time that this lookup takes can betray something of a hash, but nothing of a key.
  const std::string hash = ToHex(Sha256().Add(key).Finish());
  absl::ReaderMutexLock lock(&mutex_);
  const auto found = tenants_.find(hash);
  if (found == tenants_.end()) return Unauthenticated("the key is not known");
  return found->second;
}

}  // namespace reprise
