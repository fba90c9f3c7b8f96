#include "common/model/hub_client.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/sha256.h"
#include "common/model/file_hash.h"
#include "common/model/json_fields.h"
#include "common/model/progress_bar.h"

namespace reprise {
namespace {

constexpr int kAttempts = 4;
// For what is held in memory whole: a listing, or a file that Git itself stores.
constexpr int64_t kLargestSmallFile = 256 << 20;

// Repeats `attempt` while it is UNAVAILABLE. An attempt that raises `progress` is not counted.
Status Retry(
    const std::function<Status()>& attempt,
    const std::function<int64_t()>& progress = [] { return 0; }) {
  int64_t best = progress();
  for (int failures = 1;; ++failures) {
    Status status = attempt();
    if (const int64_t now = progress(); now > best) {
      best = now;
      failures = 0;
    }
    if (!absl::IsUnavailable(status) || failures == kAttempts) return status;
    LogDebug("trying the hub again", {{"error", status}});
    absl::SleepFor(absl::Milliseconds(125 << failures));
  }
}

// 0 if there is no such file.
int64_t SizeOnDisk(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = file_size(path, error);
  return error ? 0 : static_cast<int64_t>(size);
}

StatusOr<std::string> GitBlobId(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string content, ReadFile(path));
  content.insert(0, fmt::format("blob {}{}", content.size(), '\0'));
  std::array<uint8_t, SHA_DIGEST_LENGTH> id{};
  REPRISE_CHECK(
      EVP_Digest(content.data(), content.size(), id.data(), nullptr, EVP_sha1(), nullptr) == 1);
  return ToHex(id);
}

bool HasHash(const std::filesystem::path& path, const std::string& hash) {
  return (IsSha256(hash) ? HashFile(path) : GitBlobId(path)).value_or("") == hash;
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
  HubListing listing{.commit = JsonFields(reply).String("sha").value_or("")};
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
  if (!HasHash(blob, remote.hash)) RETURN_IF_ERROR(Download(remote, blob));
  return cache_.Link(commit, file, remote.hash);
}

StatusOr<HubClient::RemoteFile> HubClient::Describe(std::string_view commit,
                                                    std::string_view file) {
  RemoteFile remote{.name = std::string(file),
                    .url = fmt::format("{}/{}/resolve/{}/{}", options_.endpoint, repository_,
                                       commit, EscapeUrlSegment(file))};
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
  // What an earlier process left may be damaged, and then a fresh start is worth one more try.
  for (bool inherited = SizeOnDisk(draft) > 0;; inherited = false) {
    RETURN_IF_ERROR(
        Explain(Retry([&] { return Continue(remote, draft); }, [&] { return SizeOnDisk(draft); })));
    if (HasHash(draft, remote.hash)) break;
    unlink(draft.c_str());
    if (!inherited) return DataLoss("{} does not have its hash, {}", remote.url, remote.hash);
  }
  return rename(draft.c_str(), blob.c_str()) == 0 ? OkStatus() : FileError("write", blob);
}

Status HubClient::Continue(const RemoteFile& remote, const std::filesystem::path& draft) {
  const UniqueFd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file) return FileError("write", draft);
  if (const int64_t done = SizeOnDisk(draft); done < remote.size) {
    std::optional<ProgressBar> bar;
    if (options_.show_progress) bar.emplace(remote.name, done, remote.size);
    RETURN_IF_ERROR(http_.Get(remote.url, done, [&](int64_t offset, std::string_view bytes) {
      const int64_t end = offset + std::ssize(bytes);
      if (end > remote.size) return DataLoss("{} is over its {} bytes", remote.url, remote.size);
      if (bar) bar->Update(end);
      return WriteAt(file, draft, offset, bytes);
    }));
  }
  if (SizeOnDisk(draft) < remote.size) return Unavailable("{} ended early", remote.url);
  // A blob's name is trusted as its hash, so its content must reach the disk before its name does.
  return fdatasync(file.get()) == 0 ? OkStatus() : FileError("write", draft);
}

Status HubClient::Explain(const Status& status) const {
  if (!absl::IsPermissionDenied(status)) return status;
  return PermissionDenied("{}: {} is gated, private or not there. {}", MessageOf(status),
                          repository_,
                          options_.token.empty() ? "Set HF_TOKEN to a token that may read it"
                                                 : "The token that was sent may not read it");
}

}  // namespace reprise
