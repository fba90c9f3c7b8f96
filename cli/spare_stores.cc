#include "cli/spare_stores.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/base/file.h"
#include "common/base/unique_fd.h"
#include "common/cache/store_names.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;

std::optional<int> WorkerOf(const fs::path& folder) {
  int index = 0;
  const std::string name = folder.filename();
  if (!name.starts_with(kWorkerStorePrefix) ||
      !absl::SimpleAtoi(name.substr(kWorkerStorePrefix.size()), &index) || index < 0 ||
      folder != FolderOfWorker(folder.parent_path(), index)) {
    return std::nullopt;
  }
  return index;
}

// In a folder that others may write to, what is theirs must not pass for ours.
bool IsOurs(const fs::path& path, const struct stat& parent) {
  struct stat facts{};
  return (parent.st_mode & S_IWOTH) == 0 ||
         (lstat(path.c_str(), &facts) == 0 && facts.st_uid == geteuid());
}

// Takes a worker's lock on a store. UNAVAILABLE if one has it.
StatusOr<UniqueFd> Lock(const fs::path& store) {
  UniqueFd lock(open(store.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock && flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return FileError("lock", store);
  return Unavailable("--kv-dir {} is in use by another worker", store.string());
}

// A name in the worker's folder that is not taken.
StatusOr<fs::path> PlaceIn(const fs::path& worker) {
  RETURN_IF_ERROR(MakePrivateFolder(worker));
  for (int number = 0;; ++number) {
    fs::path place = worker / fmt::format("{}{}", kAdoptedStorePrefix, number);
    if (std::error_code error; !fs::exists(fs::symlink_status(place, error))) return place;
  }
}

// Whether a rename can take `from` into `worker`, a folder that may have yet to be made.
Status CheckMovable(const fs::path& from, const fs::path& worker) {
  struct statx source{};
  struct statx target{};
  constexpr unsigned kWanted = STATX_TYPE | STATX_MNT_ID;
  if (statx(AT_FDCWD, from.c_str(), AT_SYMLINK_NOFOLLOW, kWanted, &source) != 0) {
    return FileError("read", from);
  }
  std::error_code error;
  const fs::path place =
      fs::exists(fs::symlink_status(worker, error)) ? worker : worker.parent_path();
  if (statx(AT_FDCWD, place.c_str(), 0, kWanted, &target) != 0) return FileError("read", place);
  const auto mount = [](const struct statx& facts) {
    return std::tuple(facts.stx_dev_major, facts.stx_dev_minor, facts.stx_mnt_id);
  };
  const bool is_link = S_ISLNK(source.stx_mode);
  if (!is_link && mount(source) == mount(target)) return OkStatus();
  return FailedPrecondition(
      "{} has no worker and would escape purges, but {}, so it cannot be moved into {}: give it a "
      "worker, or remove it and its data",
      from.string(), is_link ? "it is a symbolic link" : "it is on another file system",
      worker.string());
}

Status Move(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return OkStatus();
  return WithContext(FileError("move", from),
                     "a store that no worker opens would escape purges, so give it a worker or "
                     "delete it");
}

// Moves nothing unless it can move everything.
Status HandOver(const fs::path& kv_dir, int workers, const std::vector<fs::path>& stores,
                std::vector<fs::path> loose_files) {
  const auto heir_of = [&](const fs::path& store) {
    return FolderOfWorker(kv_dir, *WorkerOf(store) % workers);
  };
  std::vector<UniqueFd> locks;
  for (const fs::path& store : stores) {
    RETURN_IF_ERROR(CheckMovable(store, heir_of(store)));
    ASSIGN_OR_RETURN(UniqueFd lock, Lock(store));
    locks.push_back(std::move(lock));
  }
  const StatusOr<UniqueFd> folder_lock = loose_files.empty() ? UniqueFd() : Lock(kv_dir);
  if (absl::IsUnavailable(folder_lock.status())) {
    loose_files.clear();  // They have a worker of their own.
  } else {
    RETURN_IF_ERROR(folder_lock.status());
  }
  const fs::path first = FolderOfWorker(kv_dir, 0);
  for (const fs::path& file : loose_files) RETURN_IF_ERROR(CheckMovable(file, first));

  for (const fs::path& store : stores) {
    ASSIGN_OR_RETURN(const fs::path place, PlaceIn(heir_of(store)));
    RETURN_IF_ERROR(Move(store, place));
  }
  if (loose_files.empty()) return OkStatus();
  ASSIGN_OR_RETURN(const fs::path place, PlaceIn(first));
  RETURN_IF_ERROR(MakePrivateFolder(place));
  for (const fs::path& file : loose_files) RETURN_IF_ERROR(Move(file, place / file.filename()));
  return OkStatus();
}

}  // namespace

fs::path FolderOfWorker(const fs::path& parent, int index) {
  return parent / fmt::format("{}{}", kWorkerStorePrefix, index);
}

Status HandOverSpareStores(const fs::path& kv_dir, int workers) {
  struct stat facts{};
  if (stat(kv_dir.c_str(), &facts) != 0) {
    return errno == ENOENT ? OkStatus() : FileError("read", kv_dir);
  }
  std::vector<fs::path> stores;
  std::vector<fs::path> loose_files;
  std::error_code error;
  for (fs::directory_iterator entry(kv_dir, error); entry != end(entry); entry.increment(error)) {
    const fs::path& path = entry->path();
    const std::optional<int> worker = WorkerOf(path);
    if (!IsOurs(path, facts)) {
      if (worker && *worker < workers)
        return PermissionDenied("{} is another user's", path.string());
    } else if (worker) {
      if (*worker >= workers) stores.push_back(path);
    } else if (IsPartOfAStore(path.filename().native())) {
      loose_files.push_back(path);
    }
  }
  if (error) return FailedPrecondition("cannot list {}: {}", kv_dir.string(), error.message());
  return HandOver(kv_dir, workers, stores, std::move(loose_files));
}

}  // namespace reprise::cli
