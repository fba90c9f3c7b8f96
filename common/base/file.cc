#include "common/base/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

namespace reprise {
namespace {

using FileHandle = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

FileHandle OpenFile(const std::filesystem::path& path, const char* mode) {
  return {std::fopen(path.c_str(), mode), std::fclose};
}

}  // namespace

Status FileError(std::string_view action, const std::filesystem::path& path) {
  const int error = errno;
  const ErrorFactory& make = error == ENOENT ? NotFound : FailedPrecondition;
  return make("cannot {} {}: {}", action, path.string(), std::generic_category().message(error));
}

StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const FileHandle file = OpenFile(path, "rbe");
  if (!file) return FileError("open", path);
  std::string content;
  std::array<char, 1 << 16> block;
  while (const size_t size = std::fread(block.data(), 1, block.size(), file.get())) {
    content.append(block.data(), size);
  }
  if (std::ferror(file.get()) != 0) return FileError("read", path);
  return content;
}

Status MakePrivateFolder(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::create_directories(path, error)) {
    std::filesystem::permissions(path, std::filesystem::perms::owner_all, error);
  }
  if (!error) return OkStatus();
  return FailedPrecondition("cannot create {}: {}", path.string(), error.message());
}

Status WriteFileAtomically(const std::filesystem::path& path, std::string_view content,
                           mode_t mode) {
  const std::filesystem::path draft = fmt::format("{}.{}.tmp", path.string(), gettid());
  const int fd = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
  const FileHandle file(fd < 0 ? nullptr : fdopen(fd, "wb"), std::fclose);
  if (!file) return FileError("write", path);
  if (std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
      std::fflush(file.get()) == 0 && std::rename(draft.c_str(), path.c_str()) == 0) {
    return OkStatus();
  }
  Status error = FileError("write", path);
  std::remove(draft.c_str());
  return error;
}

}  // namespace reprise
