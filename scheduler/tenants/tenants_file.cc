#include "scheduler/tenants/tenants_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "common/base/json.h"
#include "common/base/sha256.h"

namespace reprise {
namespace {

// Null if `object` has no such member, or is no object.
const Json& MemberOf(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

// The elements of a list, or else the value alone.
std::span<const Json> OneOrMany(const Json& value) {
  if (value.is_array()) return value.get_ref<const Json::array_t&>();
  return {&value, 1};
}

template <typename Integer>
Status ReadQuota(const Json& value, std::optional<Integer>& quota) {
  // Some tools write every number as a float, such as 2e+06. Below 2^53 that is exact.
  const bool is_whole = value.is_number_integer() || (value.is_number_float() && value < 0x1p53 &&
                                                      value == std::floor(value.get<double>()));
  if (!is_whole || value < 1 || value > std::numeric_limits<Integer>::max()) {
    return InvalidArgument("expected a positive integer, not {}", DumpJson(value));
  }
  quota = value.get<Integer>();
  return OkStatus();
}

// A list lets a tenant have an old key and a new one for a while. An empty one revokes them all.
Status ReadKeyHashes(const Json& value, std::vector<std::string>& hashes) {
  for (const Json& hash : OneOrMany(value)) {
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

Status ReadModels(const Json& value, std::vector<std::string>& models) {
  for (const Json& name : OneOrMany(value)) {
    if (!name.is_string() || name.get_ref<const std::string&>().empty()) {
      return InvalidArgument("expected a list of models' names, not {}", DumpJson(value));
    }
    models.push_back(name.get<std::string>());
  }
  return OkStatus();
}

Status ReadAdapters(const Json& value, AdapterNames& adapters) {
  std::vector<std::string> names;
  RETURN_IF_ERROR(ReadModels(value, names));
  adapters.insert(names.begin(), names.end());
  return OkStatus();
}

Status ReadTenantField(const std::string& field, const Json& value, TenantEntry& entry) {
  Tenant& tenant = entry.tenant;
  if (field == "key_sha256") return ReadKeyHashes(value, entry.key_hashes);
  if (field == "max_concurrent") return ReadQuota(value, tenant.max_concurrent);
  if (field == "max_queued") return ReadQuota(value, tenant.max_queued);
  if (field == "tokens_per_minute") return ReadQuota(value, tenant.tokens_per_minute);
  if (field == "requests_per_minute") return ReadQuota(value, tenant.requests_per_minute);
  if (field == "max_tokens") return ReadQuota(value, tenant.max_tokens);
  if (field == "models") return ReadModels(value, tenant.models.emplace());
  if (field == "adapters") return ReadAdapters(value, tenant.adapters);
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
        "unknown; a tenant has name, key_sha256, weight, admin, models, adapters, max_concurrent, "
        "max_queued, max_tokens, requests_per_minute and tokens_per_minute");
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
  if (MemberOf(object, "key_sha256").is_null()) {
    return InvalidArgument("{} has no key_sha256; a tenant without keys has []", path);
  }
  return entry;
}

// The UTF-16 unit that `text` opens with, if it does so as "\uXXXX", and otherwise 0.
unsigned EscapedUnit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return 0;
  return std::from_chars(&text[2], &text[2] + 4, unit, 16).ptr == &text[2] + 4 ? unit : 0;
}

// JSON's grammar allows two things that the parser refuses: a number too large for a double, and
// half a surrogate pair. Every number becomes 0, and each such half U+FFFD.
std::string WithinParsersRange(std::string_view json) {
  const auto half_of = [](std::string_view text) { return EscapedUnit(text) & 0xFC00; };
  std::string result;
  for (bool in_string = false; !json.empty();) {
    size_t size = json[0] == '\\' ? 2 : 1;
    std::string_view replacement;
    if (json[0] == '"') {
      in_string = !in_string;
    } else if (!in_string && absl::ascii_isdigit(json[0])) {
      size = json.find_first_not_of("0123456789.eE+-");
      replacement = "0";
    } else if (const unsigned half = half_of(json); half == 0xD800 || half == 0xDC00) {
      const bool is_pair = half == 0xD800 && half_of(json.substr(6)) == 0xDC00;
      size = is_pair ? 12 : 6;
      if (!is_pair) replacement = "\\ufffd";
    }
    result += replacement.empty() ? json.substr(0, size) : replacement;
    json.remove_prefix(std::min(size, json.size()));
  }
  return result;
}

}  // namespace

std::string KeyHash(std::string_view key) { return ToHex(Sha256().Add(key).Finish()); }

StatusOr<std::vector<TenantEntry>> ParseTenantEntries(std::string_view json) {
  ASSIGN_OR_RETURN(const Json file, ParseJson(json));
  const Json& list = MemberOf(file, "tenants");
  if (!list.is_array()) return InvalidArgument("expected an object with a list named \"tenants\"");
  std::vector<TenantEntry> entries;
  absl::flat_hash_set<std::string> names;
  absl::flat_hash_map<std::string, std::string> name_by_hash;
  for (const Json& object : list) {
    const std::string path = fmt::format("tenants[{}]", entries.size());
    ASSIGN_OR_RETURN(TenantEntry entry, ReadTenantEntry(object, path));
    const std::string& name = entry.tenant.name;
    if (!names.insert(name).second) {
      return InvalidArgument("{} repeats the name \"{}\"", path, name);
    }
    for (const std::string& hash : entry.key_hashes) {
      if (const auto [owner, is_new] = name_by_hash.emplace(hash, name); !is_new) {
        return InvalidArgument("{} repeats a key of \"{}\"", path, owner->second);
      }
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

StatusOr<TenantsByKey> ParseTenants(std::string_view json) {
  ASSIGN_OR_RETURN(std::vector<TenantEntry> entries, ParseTenantEntries(json));
  TenantsByKey tenants;
  const auto private_adapters = std::make_shared<AdapterNames>();
  for (TenantEntry& entry : entries) {
    private_adapters->insert(entry.tenant.adapters.begin(), entry.tenant.adapters.end());
    entry.tenant.private_adapters = private_adapters;
    const auto tenant = std::make_shared<const Tenant>(std::move(entry.tenant));
    for (const std::string& hash : entry.key_hashes) tenants.emplace(hash, tenant);
  }
  return tenants;
}

TenantsByKey KeepStillListed(const TenantsByKey& tenants, std::string_view rejected) {
  // Nothing below recurses, and a file that was rejected for its depth is JSON too.
  const StatusOr<Json> file =
      ParseJson(WithinParsersRange(rejected), std::numeric_limits<int>::max());
  if (!file.ok()) return tenants;

  // By name and hash. Where entries disagree, the key is not an admin's.
  std::map<std::pair<std::string, std::string>, bool> listed_as_admin;
  std::set<std::pair<std::string, std::string>> owned;  // Tenants' names, with their adapters.
  const auto private_adapters = std::make_shared<AdapterNames>();
  if (!tenants.empty()) *private_adapters = *tenants.begin()->second->private_adapters;
  for (const Json& entry : OneOrMany(MemberOf(*file, "tenants"))) {
    const Json& name = MemberOf(entry, "name");
    const Json& admin = MemberOf(entry, "admin");
    for (const Json& adapter : OneOrMany(MemberOf(entry, "adapters"))) {
      if (!adapter.is_string()) continue;
      private_adapters->insert(adapter.get<std::string>());
      if (name.is_string()) owned.emplace(name.get<std::string>(), adapter.get<std::string>());
    }
    for (const Json& hash : OneOrMany(MemberOf(entry, "key_sha256"))) {
      if (!name.is_string() || !hash.is_string()) continue;
      const std::pair key(name.get<std::string>(), absl::AsciiStrToLower(hash.get<std::string>()));
      listed_as_admin.try_emplace(key, true).first->second &=
          admin.is_boolean() && admin.get<bool>();
    }
  }

  TenantsByKey kept;
  for (const auto& [hash, tenant] : tenants) {
    const auto listed = listed_as_admin.find({tenant->name, hash});
    if (listed == listed_as_admin.end()) continue;
    auto remaining = std::make_shared<Tenant>(*tenant);
    remaining->admin &= listed->second;
    remaining->private_adapters = private_adapters;
    std::erase_if(remaining->adapters, [&](const std::string& adapter) {
      return !owned.contains({remaining->name, adapter});
    });
    kept.emplace(hash, std::move(remaining));
  }
  return kept;
}

}  // namespace reprise
