#include <fmt/format.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/base/file.h"
#include "common/base/sha256.h"
#include "common/flags/flag_set.h"
#include "scheduler/tenants/tenants_file.h"

namespace reprise::cli {
namespace {

std::string LimitText(std::optional<int64_t> limit) { return limit ? FormatCount(*limit) : "-"; }

std::string ModelsText(const Tenant& tenant) {
  if (!tenant.models) return "-";
  if (tenant.models->empty()) return "none";
  return EscapeControls(fmt::format("{}", fmt::join(*tenant.models, ", ")));
}

Status CheckTenantsFile(Arguments arguments) {
  std::string file;
  FlagSet flags("reprise tenants check",
                "Lists the tenants of a file, and exits with 1 if a scheduler would reject it.");
  flags.AddPositional("FILE", &file, "What --tenants would name");
  flags.ParseOrExit(arguments);

  ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  const StatusOr<std::vector<TenantEntry>> entries = ParseTenantEntries(text);
  RETURN_IF_ERROR(WithContext(entries.status(), file));
  Table table({"tenant", ">keys", "admin", ">weight", ">max_concurrent", ">max_queued",
               ">tokens_per_minute", ">requests_per_minute", ">max_tokens", "models"});
  std::string warnings;
  for (const auto& [tenant, hashes] : *entries) {
    const std::string name = EscapeControls(tenant.name);
    const int64_t empty_keys = std::ranges::count(hashes, KeyHash(""));
    if (empty_keys > 0) {
      warnings += fmt::format(
          "\"{}\" has the hash of the empty key, which is never accepted. Make a key with "
          "'reprise tenants new-key'.\n",
          name);
    }
    table.AddRow({name, FormatCount(std::ssize(hashes) - empty_keys), tenant.admin ? "yes" : "no",
                  fmt::format("{}", tenant.weight), LimitText(tenant.max_concurrent),
                  LimitText(tenant.max_queued), LimitText(tenant.tokens_per_minute),
                  LimitText(tenant.requests_per_minute), LimitText(tenant.max_tokens),
                  ModelsText(tenant)});
  }
  Show(table.ToString() + Styled(Style::kYellow, warnings) + "The file is valid.\n");
  return OkStatus();
}

Status PrintNewKey(Arguments arguments) {
  FlagSet flags("reprise tenants new-key",
                "Prints a fresh key, for the tenant, and its hash, for the tenants file.");
  flags.ParseOrExit(arguments);

  std::array<uint8_t, 32> secret{};
  if (RAND_bytes(secret.data(), secret.size()) != 1) {
    return Unavailable("the system gave no random bytes");
  }
  // With a prefix, a key that is pasted in place of its hash is refused.
  const std::string key = "rp-" + ToHex(secret);
  Show(fmt::format("key         {}\nkey_sha256  {}\n", key, KeyHash(key)));
  return OkStatus();
}

}  // namespace

Status RunTenants(Arguments arguments) {
  const std::string first = arguments.empty() ? "" : arguments.front();
  if (first == "check") return CheckTenantsFile(arguments.subspan(1));
  if (first == "new-key") return PrintNewKey(arguments.subspan(1));

  std::string action;
  FlagSet flags("reprise tenants", "Checks a tenants file, or makes a key for one.");
  flags.AddPositional("ACTION", &action, "'check FILE' or 'new-key'");
  flags.ParseOrExit(arguments.first(std::min<size_t>(arguments.size(), 1)));
  flags.ExitWithUsageError(fmt::format("'{}' is neither 'check FILE' nor 'new-key'", action));
}

}  // namespace reprise::cli
