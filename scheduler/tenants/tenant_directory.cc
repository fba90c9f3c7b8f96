#include "scheduler/tenants/tenant_directory.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/file.h"
#include "common/base/log.h"

namespace reprise {

Status TenantDirectory::Refresh() {
  if (file_.empty()) return OkStatus();
  // Content is compared because times say little: a mounted Secret changes by a swap of links.
  ASSIGN_OR_RETURN(std::string content, ReadFile(file_));
  if (content == content_) return verdict_;
  content_ = std::move(content);

  if (const auto entries = ParseTenantEntries(*content_); entries.ok()) {
    listed_adapters_.clear();
    for (const TenantEntry& entry : *entries) {
      listed_adapters_.insert(entry.tenant.adapters.begin(), entry.tenant.adapters.end());
    }
  }
  StatusOr<TenantsByKey> tenants = ParseTenants(*content_);
  verdict_ = WithContext(tenants.status(), file_.string());
  if (tenants.ok()) {
    LogInfo("read the tenants", {{"file", file_.string()}, {"keys", tenants->size()}});
    if (const auto keyless = tenants->find(KeyHash("")); keyless != tenants->end()) {
      LogWarning("a tenant has the hash of the empty key, which is never accepted",
                 {{"tenant", keyless->second->name}});
    }
  } else {
    const absl::ReaderMutexLock lock(&mutex_);
    tenants = KeepStillListed(tenants_, *content_);
    if (const size_t revoked = tenants_.size() - tenants->size(); revoked > 0) {
      LogWarning("revoked the keys that a rejected file no longer lists", {{"keys", revoked}});
    }
  }
  const absl::MutexLock lock(&mutex_);
  tenants_ = *std::move(tenants);
  return verdict_;
}

StatusOr<Caller> TenantDirectory::Authenticate(std::string_view authorization) const {
  static const auto everyone =
      std::make_shared<const Tenant>(Tenant{.name = "default", .admin = true});
  if (file_.empty()) return Caller{.tenant = everyone};

  constexpr absl::string_view kScheme = "Bearer ";
  const absl::string_view header(authorization.data(), authorization.size());
  if (!absl::StartsWithIgnoreCase(header, kScheme)) {
    return Unauthenticated("send a key as `authorization: Bearer KEY`");
  }
  const std::string key(absl::StripAsciiWhitespace(header.substr(kScheme.size())));
  // Whatever the file lists: it has the empty key's hash wherever a script hashed an unset
  // variable.
  if (key.empty()) return Unauthenticated("the key is empty");
  // The time that this lookup takes can betray something of a hash, but nothing of a key.
  const std::string hash = KeyHash(key);
  absl::ReaderMutexLock lock(&mutex_);
  const auto found = tenants_.find(hash);
  if (found == tenants_.end()) return Unauthenticated("the key is not known");
  return Caller{.tenant = found->second, .key_hash = hash};
}

StatusOr<Caller> TenantDirectory::Confirm(Caller caller) const {
  if (file_.empty()) return caller;
  absl::ReaderMutexLock lock(&mutex_);
  const auto found = tenants_.find(caller.key_hash);
  if (found == tenants_.end() || found->second->name != caller.tenant->name) {
    return Unauthenticated("the key was revoked while the request was arriving");
  }
  caller.tenant = found->second;
  return caller;
}

}  // namespace reprise
