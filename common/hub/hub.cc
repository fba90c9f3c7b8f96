#include "common/hub/hub.h"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/base/environment.h"
#include "common/base/file.h"
#include "common/base/json_fields.h"
#include "common/base/log.h"
#include "common/checkpoint/file_hash.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/model_files.h"
#include "common/checkpoint/presence.h"
#include "common/checkpoint/safetensors.h"
#include "common/checkpoint/support_check.h"
#include "common/checkpoint/tiktoken_file.h"
#include "common/checkpoint/token_settings.h"
#include "common/hub/hub_client.h"
#include "common/text/tokenizer.h"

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

void ReadToken(const std::filesystem::path& file, HubOptions& options) {
  std::optional<std::string> token = EnvironmentVariable("HF_TOKEN");
  if (!token) token = EnvironmentVariable("HUGGING_FACE_HUB_TOKEN");
  const StatusOr<std::string> text = token ? StatusOr<std::string>(*token) : ReadFile(file);
  if (!absl::IsNotFound(text.status())) options.token_error = text.status();
  options.token = std::string(absl::StripAsciiWhitespace(text.value_or("")));
}

// The files that hold a snapshot's weights, as far as the snapshot can tell.
StatusOr<std::set<std::string>> WeightFiles(const HubCache& cache, std::string_view commit) {
  ASSIGN_OR_RETURN(const bool has_index, cache.Has(commit, kWeightsIndexFile));
  if (!has_index) return std::set{std::string(kSingleWeightsFile)};
  ASSIGN_OR_RETURN(const WeightsIndex index,
                   ReadWeightsIndex(cache.Snapshot(commit) / kWeightsIndexFile));
  std::set<std::string> files;
  for (const auto& [tensor, file] : index) files.insert(file);
  return files;
}

// The small files beyond kModelFileNames that would count, given what those in the snapshot say.
StatusOr<std::vector<std::string_view>> FurtherFiles(const std::filesystem::path& snapshot) {
  std::vector<std::string_view> names = {kDefaultTemplateFile, kToolTemplateFile,
                                         kAdapterConfigFile};
  ASSIGN_OR_RETURN(const ModelFiles files,
                   ModelFiles::Read(snapshot, std::array{kConfigFile, kTokenizerConfigFile}));
  ASSIGN_OR_RETURN(const bool uses_older, UsesOlderTokenFiles(files));
  if (uses_older) names.push_back(kAddedTokensFile);
  if (files.NeedsTiktokenFile()) names.push_back(kTiktokenFile);
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  if (Member(config, "quantization_config") == nullptr) {
    names.insert(names.end(), kQuantizationFileNames.begin(), kQuantizationFileNames.end());
  }
  return names;
}

StatusOr<bool> HasAll(const HubCache& cache, std::string_view commit,
                      const std::set<std::string>& files) {
  for (const std::string& file : files) {
    ASSIGN_OR_RETURN(const bool cached, cache.Has(commit, file));
    if (!cached) return false;
  }
  return true;
}

// Whether each file is cached, or known not to be on the hub.
StatusOr<bool> AreAccountedFor(const HubCache& cache, std::string_view commit,
                               std::span<const std::string_view> files) {
  for (const std::string_view file : files) {
    ASSIGN_OR_RETURN(const bool cached, cache.Has(commit, file));
    ASSIGN_OR_RETURN(const bool absent, cache.IsKnownAbsent(commit, file));
    if (!cached && !absent) return false;
  }
  return true;
}

// Another tool may have fetched only the files that it needed.
StatusOr<bool> HasEveryTextFile(const HubCache& cache, std::string_view commit) {
  ASSIGN_OR_RETURN(const bool has_first, AreAccountedFor(cache, commit, kModelFileNames));
  if (!has_first) return false;
  ASSIGN_OR_RETURN(const auto further, FurtherFiles(cache.Snapshot(commit)));
  return AreAccountedFor(cache, commit, further);
}

// How much of what is wanted a snapshot has. One that is only usable may lack some text files.
enum class Holding { kTooLittle, kUsable, kWhole };

StatusOr<Holding> InspectModel(ModelParts parts, bool offline, const HubCache& cache,
                               std::string_view commit) {
  std::set<std::string> files;
  if (parts == ModelParts::kEverything) {
    ASSIGN_OR_RETURN(files, WeightFiles(cache, commit));
  }
  files.emplace(kConfigFile);
  ASSIGN_OR_RETURN(const bool usable, HasAll(cache, commit, files));
  if (!usable) return Holding::kTooLittle;
  ASSIGN_OR_RETURN(const bool whole, HasEveryTextFile(cache, commit));
  return whole || offline ? Holding::kWhole : Holding::kUsable;
}

StatusOr<Holding> InspectAdapter(const HubCache& cache, std::string_view commit) {
  ASSIGN_OR_RETURN(
      const bool whole,
      HasAll(cache, commit, {std::string(kAdapterConfigFile), std::string(kAdapterWeightsFile)}));
  return whole ? Holding::kWhole : Holding::kTooLittle;
}

StatusOr<Holding> InspectDrafter(ModelParts parts, const HubCache& cache, std::string_view commit) {
  std::set<std::string> files;
  if (parts == ModelParts::kEverything) {
    ASSIGN_OR_RETURN(const bool has_safetensors, HasSafetensors(cache.Snapshot(commit)));
    if (has_safetensors) {
      ASSIGN_OR_RETURN(files, WeightFiles(cache, commit));
    } else {
      files.emplace(kTorchWeightsFile);
    }
  }
  files.emplace(kConfigFile);
  ASSIGN_OR_RETURN(const bool whole, HasAll(cache, commit, files));
  return whole ? Holding::kWhole : Holding::kTooLittle;
}

// All that can be told without the weights.
Status CheckSmallFiles(const std::filesystem::path& folder, ArchitectureCheck check) {
  RETURN_IF_ERROR(RefuseAdapter(folder));
  ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Read(folder));
  RETURN_IF_ERROR(check(files));
  RETURN_IF_ERROR(ParseGenerationDefaults(files).status());
  RETURN_IF_ERROR(RefuseOtherGenerationSettings(files));
  if (files.Find(kTokenizerFile) == nullptr) return OkStatus();
  ASSIGN_OR_RETURN(const Json tokenizer, ReadWholeTokenizer(files));
  return Tokenizer::FromParsedJson(tokenizer).status();
}

enum class CachedFiles { kCheck, kTrust };

// Brings one commit of a repository into the cache.
class Pull {
 public:
  // `name` and `options` must outlive this.
  Pull(const HubName& name, CachedFiles cached, const HubOptions& options)
      : name_(name),
        cached_(cached),
        options_(options),
        cache_(options.cache, name.repository),
        client_(options, name.repository, cache_) {}

  // Asks the hub what the revision holds. Comes before Fetch.
  Status List() {
    if (options_.offline) {
      return FailedPrecondition("cannot fetch {} into {}, because HF_HUB_OFFLINE is set",
                                name_.repository, options_.cache.string());
    }
    ASSIGN_OR_RETURN(listing_, client_.List(name_.revision));
    return OkStatus();
  }

  StatusOr<std::filesystem::path> Fetch(ModelParts parts, ArchitectureCheck check) {
    const std::filesystem::path snapshot = cache_.Snapshot(listing_.commit);
    if (listing_.is_private) RETURN_IF_ERROR(cache_.MakePrivate());
    if (!listing_.files.contains(kConfigFile) && listing_.files.contains(kAdapterConfigFile)) {
      return Unimplemented("{} has {} and no {}, so it is an adapter: name it in --adapters",
                           name_.repository, kAdapterConfigFile, kConfigFile);
    }
    RETURN_IF_ERROR(Require(kConfigFile));
    RETURN_IF_ERROR(FetchThoseListed(kModelFileNames));
    ASSIGN_OR_RETURN(const auto further, FurtherFiles(snapshot));
    RETURN_IF_ERROR(FetchThoseListed(further));
    if (parts == ModelParts::kEverything) {
      RETURN_IF_ERROR(WithContext(CheckSmallFiles(snapshot, check), name_.repository));
      RETURN_IF_ERROR(FetchWeights());
    }
    return Finish();
  }

  StatusOr<std::filesystem::path> FetchAdapter() {
    if (listing_.is_private) RETURN_IF_ERROR(cache_.MakePrivate());
    RETURN_IF_ERROR(Require(kAdapterConfigFile));
    RETURN_IF_ERROR(Require(kAdapterWeightsFile));
    RETURN_IF_ERROR(
        FetchThoseListed(std::array{kChatTemplateFile, kAdapterConfigFile, kAdapterWeightsFile}));
    return Finish();
  }

  StatusOr<std::filesystem::path> FetchDrafter(ModelParts parts) {
    if (listing_.is_private) RETURN_IF_ERROR(cache_.MakePrivate());
    RETURN_IF_ERROR(Require(kConfigFile));
    RETURN_IF_ERROR(FetchThoseListed(std::array{kMaskEmbeddingFile, kConfigFile}));
    if (parts == ModelParts::kEverything) RETURN_IF_ERROR(FetchDrafterWeights());
    return Finish();
  }

 private:
  // Last, so that a download that fails leaves the earlier commit in use.
  StatusOr<std::filesystem::path> Finish() {
    if (!IsGitId(name_.revision)) {
      RETURN_IF_ERROR(cache_.SetCommit(name_.revision, listing_.commit));
    }
    return cache_.Snapshot(listing_.commit);
  }

  Status Require(std::string_view file) const {
    if (listing_.files.contains(file)) return OkStatus();
    return NotFound("{} has no {}", name_.repository, file);
  }

  Status FetchFile(std::string_view file) {
    if (cached_ == CachedFiles::kTrust) {
      ASSIGN_OR_RETURN(const bool cached, cache_.Has(listing_.commit, file));
      if (cached) return OkStatus();
    }
    return client_.Fetch(listing_.commit, file);
  }

  Status FetchThoseListed(std::span<const std::string_view> files) {
    for (const std::string_view file : files) {
      if (listing_.files.contains(file)) {
        RETURN_IF_ERROR(FetchFile(file));
      } else {
        // The mark only spares the next start a question, and the cache may be read-only.
        cache_.MarkAbsent(listing_.commit, file).IgnoreError();
      }
    }
    return OkStatus();
  }

  Status FetchWeights() {
    if (listing_.files.contains(kWeightsIndexFile)) RETURN_IF_ERROR(FetchFile(kWeightsIndexFile));
    ASSIGN_OR_RETURN(const std::set<std::string> files, WeightFiles(cache_, listing_.commit));
    for (const std::string& file : files) RETURN_IF_ERROR(Require(file));
    for (const std::string& file : files) RETURN_IF_ERROR(FetchFile(file));
    return OkStatus();
  }

  Status FetchDrafterWeights() {
    if (listing_.files.contains(kWeightsIndexFile) || listing_.files.contains(kSingleWeightsFile)) {
      return FetchWeights();
    }
    if (listing_.files.contains(kTorchWeightsFile)) return FetchFile(kTorchWeightsFile);
    return NotFound("{} has no {}, {} or {}", name_.repository, kSingleWeightsFile,
                    kWeightsIndexFile, kTorchWeightsFile);
  }

  const HubName& name_;
  const CachedFiles cached_;
  const HubOptions& options_;
  const HubCache cache_;
  HubClient client_;
  HubListing listing_;
};

// Whether `model` is a folder here. A folder that cannot be looked at must not be taken for the
// hub's model of the same name.
StatusOr<bool> IsFolder(const std::filesystem::path& model) {
  // Nothing relative can be meant from a working folder that is closed to this user, as under sudo.
  if (model.empty() || (model.is_relative() && access(".", X_OK) != 0)) return false;
  return IsPresent(model / ".");
}

// `source` if it is a folder, else the cached snapshot of that hub name if `inspect` finds it
// whole, else what `fetch` makes of it. Errors call it `subject`.
StatusOr<std::filesystem::path> Resolve(
    std::string_view source, std::string_view subject, const HubOptions& options,
    const std::function<StatusOr<Holding>(const HubCache&, std::string_view commit)>& inspect,
    const std::function<StatusOr<std::filesystem::path>(Pull&)>& fetch) {
  ASSIGN_OR_RETURN(const bool is_folder, IsFolder(source));
  if (is_folder) return std::filesystem::path(source);
  std::error_code error;
  StatusOr<HubName> name = HubName::Parse(source);
  if (!name.ok() || std::filesystem::exists(source, error)) {
    return NotFound("{} is neither a folder nor a hub name like OWNER/NAME", subject);
  }

  const HubCache cache(options.cache, name->repository);
  ASSIGN_OR_RETURN(const std::optional<std::string> commit, cache.CommitOf(name->revision));
  Holding holding = Holding::kTooLittle;
  if (commit) {
    name->revision = *commit;
    ASSIGN_OR_RETURN(holding, inspect(cache, *commit));
  }
  if (holding == Holding::kWhole) return cache.Snapshot(*commit);
  Pull pull(*name, CachedFiles::kTrust, options);
  const Status listed = pull.List();
  // Once the hub has answered, a file that cannot be fetched is known to be missing.
  if (listed.ok()) return fetch(pull);
  if (holding == Holding::kTooLittle) {
    return WithContext(listed, fmt::format("{} is not a folder here", subject));
  }
  LogWarning("using a cached model that may lack some text files", {{"error", listed}});
  return cache.Snapshot(*commit);
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  HubOptions options;
  options.endpoint = EnvironmentVariable("HF_ENDPOINT").value_or("https://huggingface.co");
  while (options.endpoint.ends_with('/')) options.endpoint.pop_back();

  const std::filesystem::path home = PathFrom("HF_HOME", UserCacheFolder() / "huggingface");
  options.cache = PathFrom("HF_HUB_CACHE", PathFrom("HUGGINGFACE_HUB_CACHE", home / "hub"));
  if (!IsSwitchedOn("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
    ReadToken(PathFrom("HF_TOKEN_PATH", home / "token"), options);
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
                                          ArchitectureCheck check, const HubOptions& options) {
  ASSIGN_OR_RETURN(const HubName parsed, HubName::Parse(name));
  Pull pull(parsed, CachedFiles::kCheck, options);
  RETURN_IF_ERROR(pull.List());
  return pull.Fetch(parts, check);
}

StatusOr<std::filesystem::path> ResolveModel(std::string_view model, ModelParts parts,
                                             ArchitectureCheck check, const HubOptions& options) {
  return Resolve(model, fmt::format("the model \"{}\"", model), options,
                 std::bind_front(InspectModel, parts, options.offline),
                 [&](Pull& pull) { return pull.Fetch(parts, check); });
}

StatusOr<std::filesystem::path> ResolveAdapter(std::string_view adapter,
                                               const HubOptions& options) {
  return Resolve(adapter, "it", options, InspectAdapter, &Pull::FetchAdapter);
}

StatusOr<std::filesystem::path> ResolveDrafter(std::string_view drafter, ModelParts parts,
                                               const HubOptions& options) {
  return Resolve(drafter, fmt::format("the drafter \"{}\"", drafter), options,
                 std::bind_front(InspectDrafter, parts),
                 [&](Pull& pull) { return pull.FetchDrafter(parts); });
}

}  // namespace reprise
