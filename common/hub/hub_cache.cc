#include "common/hub/hub_cache.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/checkpoint/file_hash.h"
#include "common/checkpoint/presence.h"

namespace reprise {
namespace {

// How many names `text` joins with slashes, or 0 if one of them is not a name on the hub.
int CountSegments(const std::string& text) {
  const std::vector<std::string> segments = absl::StrSplit(text, '/');
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  for (const std::string& segment : segments) {
    if (segment.empty() || segment[0] == '.' || !std::ranges::all_of(segment, is_allowed)) return 0;
  }
  return static_cast<int>(segments.size());
}

Status MakeFolder(const std::filesystem::path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (!error) return OkStatus();
  return FailedPrecondition("cannot create {}: {}", folder.string(), error.message());
}

Status WriteWithFolder(const std::filesystem::path& path, std::string_view content) {
  RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  return WriteFileAtomically(path, content);
}

}  // namespace

StatusOr<HubName> HubName::Parse(std::string_view text) {
  const size_t at = text.find('@');
  HubName name{std::string(text.substr(0, at)),
               std::string(at == std::string_view::npos ? "main" : text.substr(at + 1))};
  if (CountSegments(name.repository) != 2 || CountSegments(name.revision) == 0) {
    return InvalidArgument("\"{}\" is not a hub name like OWNER/NAME or OWNER/NAME@REVISION", text);
  }
  return name;
}

HubCache::HubCache(const std::filesystem::path& root, std::string_view repository)
    : folder_(root / ("models--" + absl::StrReplaceAll(std::string(repository), {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {}

Status HubCache::MakePrivate() const { return MakePrivateFolder(folder_); }

StatusOr<std::optional<std::string>> HubCache::CommitOf(std::string_view revision) const {
  if (IsGitId(revision)) return std::optional(std::string(revision));
  const std::filesystem::path path = folder_ / "refs" / revision;
  ASSIGN_OR_RETURN(const bool present, IsPresent(path));
  if (!present) return std::nullopt;
  ASSIGN_OR_RETURN(std::string commit, ReadFile(path));
  absl::StripAsciiWhitespace(&commit);
  return IsGitId(commit) ? std::optional(commit) : std::nullopt;
}

Status HubCache::SetCommit(std::string_view revision, std::string_view commit) const {
  ASSIGN_OR_RETURN(const std::optional<std::string> known, CommitOf(revision));
  if (known == commit) return OkStatus();
  return WriteWithFolder(folder_ / "refs" / revision, commit);
}

StatusOr<bool> HubCache::Has(std::string_view commit, std::string_view file) const {
  return IsPresent(Snapshot(commit) / file, BrokenLink::kAbsent);
}

Status HubCache::Link(std::string_view commit, std::string_view file, std::string_view hash) const {
  const std::filesystem::path link = Snapshot(commit) / file;
  RETURN_IF_ERROR(MakeFolder(link.parent_path()));
  const std::filesystem::path target = Blob(hash).lexically_relative(link.parent_path());
  const std::filesystem::path draft = fmt::format("{}.link", Blob(hash).string());
  unlink(draft.c_str());
  if (symlink(target.c_str(), draft.c_str()) != 0 || rename(draft.c_str(), link.c_str()) != 0) {
    return FileError("link", link);
  }
  return OkStatus();
}

StatusOr<bool> HubCache::IsKnownAbsent(std::string_view commit, std::string_view file) const {
  return IsPresent(folder_ / ".no_exist" / commit / file);
}

Status HubCache::MarkAbsent(std::string_view commit, std::string_view file) const {
  return WriteWithFolder(folder_ / ".no_exist" / commit / file, "");
}

StatusOr<UniqueFd> HubCache::LockBlob(std::string_view hash) const {
  RETURN_IF_ERROR(MakeFolder(locks_));
  RETURN_IF_ERROR(MakeFolder(folder_ / "blobs"));
  const std::filesystem::path path = locks_ / fmt::format("{}.lock", hash);
  UniqueFd lock(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  if (!lock) return FileError("open", path);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  LogInfo("waiting for another process's download", {{"lock", path.string()}});
  while (flock(lock.get(), LOCK_EX) != 0) {
    if (errno != EINTR) return FileError("lock", path);
  }
  return lock;
}

}  // namespace reprise
