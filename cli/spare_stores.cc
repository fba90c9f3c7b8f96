#include "cli/spare_stores.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/base/file.h"
#include "common/base/unique_fd.h"
#include "common/cache/store_names.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWorkerPrefix = "worker-";

std::optional<int> WorkerOf(const fs::path& folder) {
  int index = 0;
  const std::string name = folder.filename();
  if (!name.starts_with(kWorkerPrefix) ||
      !absl::SimpleAtoi(name.substr(kWorkerPrefix.size()), &index) || index < 0 ||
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
    if (std::error_code error; !fs::exists(place, error)) return place;
  }
}

Status Move(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return OkStatus();
  return WithContext(FileError("move", from),
                     "a store that no worker opens would escape purges, so give it a worker or "
                     "delete it");
}

Status HandOverLooseFiles(const fs::path& kv_dir, const std::vector<fs::path>& files) {
  const StatusOr<UniqueFd> lock = Lock(kv_dir);
  if (absl::IsUnavailable(lock.status())) return OkStatus();  // They have a worker of their own.
  RETURN_IF_ERROR(lock.status());
  ASSIGN_OR_RETURN(const fs::path place, PlaceIn(FolderOfWorker(kv_dir, 0)));
  RETURN_IF_ERROR(MakePrivateFolder(place));
  for (const fs::path& file : files) RETURN_IF_ERROR(Move(file, place / file.filename()));
  return OkStatus();
}

}  // namespace

fs::path FolderOfWorker(const fs::path& parent, int index) {
  return parent / fmt::format("{}{}", kWorkerPrefix, index);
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
    } else if (path.extension() == kChunkFileExtension ||
               std::ranges::count(kStoreFileNames, path.filename().string()) > 0) {
      loose_files.push_back(path);
    }
  }
  if (error) return FailedPrecondition("cannot list {}: {}", kv_dir.string(), error.message());

  for (const fs::path& store : stores) {
    ASSIGN_OR_RETURN(const UniqueFd lock, Lock(store));
    ASSIGN_OR_RETURN(const fs::path place,
                     PlaceIn(FolderOfWorker(kv_dir, *WorkerOf(store) % workers)));
    RETURN_IF_ERROR(Move(store, place));
  }
  return loose_files.empty() ? OkStatus() : HandOverLooseFiles(kv_dir, loose_files);
}

}  // namespace reprise::cli
