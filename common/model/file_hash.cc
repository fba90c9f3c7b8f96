#include "common/model/file_hash.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <vector>

#include "common/base/file.h"
#include "common/base/sha256.h"
#include "common/base/unique_fd.h"
#include "common/model/environment.h"

namespace reprise {
namespace {

// Smaller files hash in milliseconds, and would only litter the folder with notes.
constexpr int64_t kSmallestNotedFile = 16 << 20;

bool IsHex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Changes whenever the file does. The time of the last status change is there because tools that
// copy and unpack files set the modification time back.
std::string StampOf(const struct stat& file) {
  return fmt::format("{} {} {}.{} {}.{} ", file.st_size, file.st_ino, file.st_mtim.tv_sec,
                     file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

}  // namespace

bool IsSha256(std::string_view text) { return text.size() == 64 && IsHex(text); }
bool IsGitId(std::string_view text) { return text.size() == 40 && IsHex(text); }

StatusOr<std::string> HashFile(const std::filesystem::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return FileError("open", path);
  Sha256 hash;
  std::vector<std::byte> block(1 << 20);
  while (const ssize_t count = read(file.get(), block.data(), block.size())) {
    if (count > 0) hash.Add(std::span(block).first(count));
    if (count < 0 && errno != EINTR) return FileError("read", path);
  }
  return ToHex(hash.Finish());
}

std::filesystem::path DefaultHashNotes() {
  const std::filesystem::path cache = UserCacheFolder();
  return cache.empty() ? cache : cache / "reprise" / "file-hashes";
}

StatusOr<std::string> RecallOrHashFile(const std::filesystem::path& path,
                                       const std::filesystem::path& notes) {
  struct stat about{};
  if (stat(path.c_str(), &about) != 0) return FileError("open", path);
  std::error_code error;
  const std::filesystem::path real = canonical(path, error);
  if (real.parent_path().filename() == "blobs" && IsSha256(real.filename().native())) {
    return real.filename().string();
  }
  if (error || notes.empty() || about.st_size < kSmallestNotedFile) return HashFile(path);

  const std::filesystem::path note = notes / ToHex(Sha256().Add(real.native()).Finish());
  const std::string stamp = StampOf(about);
  if (const StatusOr<std::string> text = ReadFile(note);
      text.ok() && text->starts_with(stamp) && IsSha256(text->substr(stamp.size()))) {
    return text->substr(stamp.size());
  }
  ASSIGN_OR_RETURN(std::string hash, HashFile(path));
  create_directories(notes, error);
  WriteFileAtomically(note, stamp + hash).IgnoreError();
  return hash;
}

}  // namespace reprise
