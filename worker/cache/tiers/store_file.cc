#include "worker/cache/tiers/store_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "common/base/file.h"

namespace reprise {

bool IsTrusted(const struct stat& file, const struct stat& folder) {
  return S_ISREG(file.st_mode) && ((folder.st_mode & S_IWOTH) == 0 || file.st_uid == geteuid());
}

StatusOr<std::string> ReadStoreFile(const std::filesystem::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return FileError("open", path);
  struct stat facts{};
  struct stat folder{};
  if (fstat(file.get(), &facts) != 0 || stat(path.parent_path().c_str(), &folder) != 0) {
    return FileError("read", path);
  }
  if (!IsTrusted(facts, folder)) {
    return PermissionDenied("{} is another user's, or is no plain file", path.string());
  }
  // By the descriptor, so that it is the file that was judged.
  StatusOr<std::string> content = ReadFile(fmt::format("/proc/self/fd/{}", file.get()));
  if (content.ok()) return content;
  return FailedPrecondition("{}: {}", path.string(), MessageOf(content.status()));
}

StatusOr<UniqueFd> ReplaceStoreFile(const std::filesystem::path& path, std::string_view content) {
  const std::filesystem::path scratch = path.string() + ".tmp";
  unlink(scratch.c_str());  // Left by a crash, if it is there.
  UniqueFd file(open(scratch.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return FileError("create", scratch);
  const absl::Cleanup tidy = [&] { unlink(scratch.c_str()); };
  RETURN_IF_ERROR(AppendToStoreFile(file, scratch, content));
  if (fsync(file.get()) != 0) return FileError("sync", scratch);
  if (rename(scratch.c_str(), path.c_str()) != 0) return FileError("create", path);
  return file;
}

Status AppendToStoreFile(const UniqueFd& file, const std::filesystem::path& path,
                         std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return FileError("write", path);
    if (written > 0) bytes.remove_prefix(written);
  }
  return OkStatus();
}

Status SyncFolder(const std::filesystem::path& folder) {
  const UniqueFd names(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return names && fsync(names.get()) == 0 ? OkStatus() : FileError("sync", folder);
}

}  // namespace reprise
