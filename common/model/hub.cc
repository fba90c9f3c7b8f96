#include "common/model/hub.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/model/environment.h"
#include "common/model/file_hash.h"
#include "common/model/hub_client.h"
#include "common/model/model_files.h"
#include "common/model/safetensors.h"

namespace reprise {
namespace {

bool IsSwitchedOn(const char* variable) {
  const std::string value = absl::AsciiStrToUpper(EnvironmentVariable(variable).value_or(""));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// A shell leaves "~" alone in quotes and in files of variables.
std::filesystem::path PathFrom(const char* variable, const std::filesystem::path& fallback) {
  const std::optional<std::string> value = EnvironmentVariable(variable);
  if (!value) return fallback;
  if (!value->starts_with("~/")) return *value;
  return EnvironmentVariable("HOME").value_or("~") + value->substr(1);
}

// The files that hold a snapshot's weights, as far as the snapshot can tell.
StatusOr<std::set<std::string>> WeightFiles(const HubCache& cache, std::string_view commit) {
  if (!cache.Has(commit, kWeightsIndexFile)) return std::set{std::string(kSingleWeightsFile)};
  ASSIGN_OR_RETURN(const WeightsIndex index,
                   ReadWeightsIndex(cache.Snapshot(commit) / kWeightsIndexFile));
  std::set<std::string> files;
  for (const auto& [tensor, file] : index) files.insert(file);
  return files;
}

bool IsUsable(const HubCache& cache, std::string_view commit, ModelParts parts) {
  if (!cache.Has(commit, kConfigFile)) return false;
  if (parts == ModelParts::kTextFiles) return true;
  const StatusOr<std::set<std::string>> files = WeightFiles(cache, commit);
  return files.ok() &&
         std::ranges::all_of(*files, [&](const auto& file) { return cache.Has(commit, file); });
}

// Another tool may have fetched only the files that it needed.
bool HasEveryTextFile(const HubCache& cache, std::string_view commit) {
  return std::ranges::all_of(kModelFileNames, [&](std::string_view file) {
    return cache.Has(commit, file) || cache.IsKnownAbsent(commit, file);
  });
}

enum class CachedFiles { kCheck, kTrust };

StatusOr<std::filesystem::path> Pull(const HubName& name, ModelParts parts, CachedFiles cached,
                                     const HubOptions& options) {
  if (options.offline) {
    return FailedPrecondition("cannot fetch {} into {}, because HF_HUB_OFFLINE is set",
                              name.repository, options.cache.string());
  }
  const HubCache cache(options.cache, name.repository);
  HubClient client(options, name.repository, cache);
  ASSIGN_OR_RETURN(const HubListing listing, client.List(name.revision));
  const auto fetch = [&](std::string_view file) {
    if (!listing.files.contains(file)) return NotFound("{} has no {}", name.repository, file);
    if (cached == CachedFiles::kTrust && cache.Has(listing.commit, file)) return OkStatus();
    return client.Fetch(listing.commit, file);
  };

  for (const std::string_view file : kModelFileNames) {
    const bool wanted = file == kConfigFile || listing.files.contains(file);
    RETURN_IF_ERROR(wanted ? fetch(file) : cache.MarkAbsent(listing.commit, file));
  }
  if (parts == ModelParts::kEverything) {
    if (listing.files.contains(kWeightsIndexFile)) RETURN_IF_ERROR(fetch(kWeightsIndexFile));
    ASSIGN_OR_RETURN(const std::set<std::string> files, WeightFiles(cache, listing.commit));
    for (const std::string& file : files) RETURN_IF_ERROR(fetch(file));
  }
  // Last, so that a download that fails leaves the earlier commit in use.
  if (!IsGitId(name.revision)) RETURN_IF_ERROR(cache.SetCommit(name.revision, listing.commit));
  return cache.Snapshot(listing.commit);
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  HubOptions options;
  options.endpoint = EnvironmentVariable("HF_ENDPOINT").value_or("https://huggingface.co");
  while (options.endpoint.ends_with('/')) options.endpoint.pop_back();

  const std::filesystem::path home = PathFrom("HF_HOME", UserCacheFolder() / "huggingface");
  options.cache = PathFrom("HF_HUB_CACHE", PathFrom("HUGGINGFACE_HUB_CACHE", home / "hub"));
  if (!IsSwitchedOn("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
    options.token =
        EnvironmentVariable("HF_TOKEN")
            .value_or(
                EnvironmentVariable("HUGGING_FACE_HUB_TOKEN")
                    .value_or(ReadFile(PathFrom("HF_TOKEN_PATH", home / "token")).value_or("")));
    absl::StripAsciiWhitespace(&options.token);
  }
  options.offline = IsSwitchedOn("HF_HUB_OFFLINE") || IsSwitchedOn("TRANSFORMERS_OFFLINE");
  options.show_progress = !IsSwitchedOn("HF_HUB_DISABLE_PROGRESS_BARS");
  if (int seconds = 0;
      absl::SimpleAtoi(EnvironmentVariable("HF_HUB_DOWNLOAD_TIMEOUT").value_or(""), &seconds)) {
    options.stall_seconds = std::clamp(seconds, 1, 3600);
  }
  return options;
}

StatusOr<std::filesystem::path> PullModel(std::string_view name, ModelParts parts,
                                          const HubOptions& options) {
  ASSIGN_OR_RETURN(const HubName parsed, HubName::Parse(name));
  return Pull(parsed, parts, CachedFiles::kCheck, options);
}

StatusOr<std::filesystem::path> ResolveModel(std::string_view model, ModelParts parts,
                                             const HubOptions& options) {
  std::error_code error;
  if (std::filesystem::is_directory(model, error)) return std::filesystem::path(model);
  StatusOr<HubName> name = HubName::Parse(model);
  if (!name.ok() || std::filesystem::exists(model, error)) {
    return NotFound("the model \"{}\" is neither a folder nor a hub name like OWNER/NAME", model);
  }

  const HubCache cache(options.cache, name->repository);
  const std::optional<std::string> commit = cache.CommitOf(name->revision);
  const bool usable = commit && IsUsable(cache, *commit, parts);
  if (usable && (options.offline || HasEveryTextFile(cache, *commit))) {
    return cache.Snapshot(*commit);
  }
  if (commit) name->revision = *commit;
  StatusOr<std::filesystem::path> folder = Pull(*name, parts, CachedFiles::kTrust, options);
  if (folder.ok()) return folder;
  if (!usable) return WithContext(folder.status(), fmt::format("{} is not a folder here", model));
  LogWarning("using a cached model that may lack some text files", {{"error", folder.status()}});
  return cache.Snapshot(*commit);
}

}  // namespace reprise
