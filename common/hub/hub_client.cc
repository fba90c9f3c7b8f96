#include "common/hub/hub_client.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/base/file.h"
#include "common/base/json_fields.h"
#include "common/base/log.h"
#include "common/base/sha256.h"
#include "common/checkpoint/file_hash.h"
#include "common/hub/progress_bar.h"

namespace reprise {
namespace {

constexpr int kAttempts = 4;
// For what is held in memory whole: a listing, or a file that Git itself stores.
constexpr int64_t kLargestSmallFile = 256 << 20;

// For one request, when the hub says how long to wait. Its quotas are renewed every five minutes.
constexpr int kMostAskedWaits = 10;
constexpr absl::Duration kLongestAskedWait = absl::Minutes(15);  // In all.

// Opens what has been downloaded so far. A draft that another user could still write to after it
// has been checked is dropped.
StatusOr<UniqueFd> OpenDraft(const std::filesystem::path& path) {
  struct stat about{};
  const bool present = lstat(path.c_str(), &about) == 0;
  if (!present && errno != ENOENT) return FileError("look for", path);
  const auto is_ours = [&] {
    return S_ISREG(about.st_mode) && about.st_nlink == 1 && about.st_uid == geteuid() &&
           (about.st_mode & S_IWOTH) == 0;
  };
  const bool resumes = present && is_ours();
  if (present && !resumes && unlink(path.c_str()) != 0) return FileError("replace", path);
  UniqueFd file(open(path.c_str(),
                     O_WRONLY | O_NOFOLLOW | O_CLOEXEC | (resumes ? 0 : O_CREAT | O_EXCL), 0644));
  if (!file) return FileError("write", path);
  return file;
}

StatusOr<int64_t> SizeOf(const UniqueFd& file, const std::filesystem::path& path) {
  struct stat about{};
  if (fstat(file.get(), &about) != 0) return FileError("read", path);
  return about.st_size;
}

StatusOr<std::string> GitBlobId(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string content, ReadFile(path));
  content.insert(0, fmt::format("blob {}{}", content.size(), '\0'));
  std::array<uint8_t, SHA_DIGEST_LENGTH> id{};
  REPRISE_CHECK(
      EVP_Digest(content.data(), content.size(), id.data(), nullptr, EVP_sha1(), nullptr) == 1);
  return ToHex(id);
}

// False if the file is absent. One that cannot be read is not thereby damaged.
StatusOr<bool> HasHash(const std::filesystem::path& path, const std::string& hash) {
  const StatusOr<std::string> found = IsSha256(hash) ? HashFile(path) : GitBlobId(path);
  if (absl::IsNotFound(found.status())) return false;
  RETURN_IF_ERROR(found.status());
  return *found == hash;
}

// The slashes between folders stay.
std::string EscapePath(std::string_view path) {
  return absl::StrReplaceAll(EscapeUrlSegment(path), {{"%2F", "/"}});
}

Status WriteAt(const UniqueFd& file, const std::filesystem::path& path, int64_t offset,
               std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file.get(), bytes.data(), bytes.size(), offset);
    if (count < 0) return FileError("write", path);
    offset += count;
    bytes.remove_prefix(count);
  }
  return OkStatus();
}

}  // namespace

HubClient::HubClient(const HubOptions& options, std::string repository, const HubCache& cache)
    : options_(options),
      repository_(std::move(repository)),
      cache_(cache),
      http_(options.token, options.stall_seconds) {}

Status HubClient::Retry(const std::function<Status()>& attempt,
                        const std::function<int64_t()>& progress) const {
  int64_t best = progress();
  int failures = 0;
  int asked_waits = 0;
  absl::Duration waited;
  while (true) {
    Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    if (const int64_t now = progress(); now > best) {
      best = now;
      failures = -1;
      asked_waits = 0;
      waited = absl::ZeroDuration();
    }
    const absl::Duration asked = http_.asked_wait();
    if (asked == absl::ZeroDuration()) {
      if (++failures == kAttempts) return status;
      LogDebug("trying the hub again", {{"error", status}});
      absl::SleepFor(absl::Milliseconds(125 << failures));
      continue;
    }
    waited += asked;
    if (++asked_waits > kMostAskedWaits || waited > kLongestAskedWait) {
      return Unavailable("{}, and asks for a wait of {}; the limit is {} waits, or {} in all",
                         MessageOf(status), absl::FormatDuration(asked), kMostAskedWaits,
                         absl::FormatDuration(kLongestAskedWait));
    }
    LogWarning("waiting as the hub asks",
               {{"seconds", absl::ToInt64Seconds(asked)}, {"error", status}});
    absl::SleepFor(asked);
  }
}

StatusOr<HubListing> HubClient::List(std::string_view revision) {
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", options_.endpoint,
                                      repository_, EscapeUrlSegment(revision));
  std::string text;
  RETURN_IF_ERROR(Explain(Retry([&] {
    text.clear();
    return http_.Get(url, 0, [&](int64_t offset, std::string_view bytes) {
      text += bytes;
      return offset < kLargestSmallFile ? OkStatus() : DataLoss("{} does not end", url);
    });
  })));
  const Json reply = ParseJson(text).value_or(Json());
  HubListing listing{.commit = JsonFields(reply).String("sha").value_or(""),
                     .is_private = JsonFields(reply).Boolean("private") == true};
  const Json* siblings = Member(reply, "siblings");
  if (!IsGitId(listing.commit) || siblings == nullptr) {
    return DataLoss("{} did not answer with a commit and its files", url);
  }
  for (const Json& sibling : *siblings) {
    listing.files.insert(JsonFields(sibling).String("rfilename").value_or(""));
  }
  return listing;
}

Status HubClient::Fetch(std::string_view commit, std::string_view file) {
  ASSIGN_OR_RETURN(const RemoteFile remote, Describe(commit, file));
  ASSIGN_OR_RETURN(const UniqueFd lock, cache_.LockBlob(remote.hash));
  const std::filesystem::path blob = cache_.Blob(remote.hash);
  ASSIGN_OR_RETURN(const bool is_cached, HasHash(blob, remote.hash));
  if (!is_cached) RETURN_IF_ERROR(Download(remote, blob));
  return cache_.Link(commit, file, remote.hash);
}

StatusOr<HubClient::RemoteFile> HubClient::Describe(std::string_view commit,
                                                    std::string_view file) {
  RemoteFile remote{.name = std::string(file),
                    .url = fmt::format("{}/{}/resolve/{}/{}", options_.endpoint, repository_,
                                       commit, EscapePath(file))};
  // The hub describes a large file in its redirect to the storage, whose own tag is not a hash.
  HttpHeaders headers;
  RETURN_IF_ERROR(Explain(Retry([&]() -> Status {
    ASSIGN_OR_RETURN(headers, http_.Head(remote.url, "x-linked-size"));
    return OkStatus();
  })));
  const bool linked = headers.contains("x-linked-size");
  remote.hash = headers[linked ? "x-linked-etag" : "etag"];
  if (remote.hash.starts_with("W/")) remote.hash.erase(0, 2);
  std::erase(remote.hash, '"');
  if (!absl::SimpleAtoi(headers[linked ? "x-linked-size" : "content-length"], &remote.size) ||
      remote.size < 0 ||
      !(IsSha256(remote.hash) || (IsGitId(remote.hash) && remote.size <= kLargestSmallFile))) {
    return DataLoss("{} did not give the file's size and hash", remote.url);
  }
  return remote;
}

Status HubClient::Download(const RemoteFile& remote, const std::filesystem::path& blob) {
  const std::filesystem::path draft = blob.string() + ".incomplete";
  while (true) {
    ASSIGN_OR_RETURN(const UniqueFd file, OpenDraft(draft));
    ASSIGN_OR_RETURN(const int64_t inherited, SizeOf(file, draft));
    RETURN_IF_ERROR(Explain(Retry([&] { return Continue(remote, file, draft); },
                                  [&] { return SizeOf(file, draft).value_or(0); })));
    ASSIGN_OR_RETURN(const bool is_whole, HasHash(draft, remote.hash));
    if (is_whole) break;
    if (unlink(draft.c_str()) != 0) return FileError("remove", draft);
    // What an earlier process left may be damaged, and then a fresh start is worth one more try.
    if (inherited == 0) return DataLoss("{} does not have its hash, {}", remote.url, remote.hash);
  }
  return rename(draft.c_str(), blob.c_str()) == 0 ? OkStatus() : FileError("write", blob);
}

Status HubClient::Continue(const RemoteFile& remote, const UniqueFd& file,
                           const std::filesystem::path& draft) {
  ASSIGN_OR_RETURN(const int64_t done, SizeOf(file, draft));
  if (done < remote.size) {
    std::optional<ProgressBar> bar;
    if (options_.show_progress) bar.emplace(remote.name, done, remote.size);
    RETURN_IF_ERROR(http_.Get(remote.url, done, [&](int64_t offset, std::string_view bytes) {
      const int64_t end = offset + std::ssize(bytes);
      if (end > remote.size) return DataLoss("{} is over its {} bytes", remote.url, remote.size);
      if (bar) bar->Update(end);
      return WriteAt(file, draft, offset, bytes);
    }));
  }
  ASSIGN_OR_RETURN(const int64_t size, SizeOf(file, draft));
  if (size < remote.size) return Unavailable("{} ended early", remote.url);
  // A blob is taken to be whole, so its content must reach the disk before its name does.
  return fdatasync(file.get()) == 0 ? OkStatus() : FileError("write", draft);
}

Status HubClient::Explain(const Status& status) const {
  if (!absl::IsPermissionDenied(status)) return status;
  if (!options_.token_error.ok()) {
    return PermissionDenied("{}, and no token was sent: {}", MessageOf(status),
                            MessageOf(options_.token_error));
  }
  return PermissionDenied("{}: {} is gated, private or not there. {}", MessageOf(status),
                          repository_,
                          options_.token.empty() ? "Set HF_TOKEN to a token that may read it"
                                                 : "The token that was sent may not read it");
}

}  // namespace reprise
