#include "common/checkpoint/file_hash.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/environment.h"
#include "common/base/file.h"
#include "common/base/sha256.h"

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

// A file system's clock moves in steps, and a second write within one would keep the stamp.
void AwaitNextStamp(const struct stat& file) {
  const absl::Duration step = file.st_ctim.tv_nsec == 0 ? absl::Seconds(2) : absl::Milliseconds(20);
  absl::SleepFor(std::min(step, absl::TimeFromTimespec(file.st_ctim) + step - absl::Now()));
}

StatusOr<std::string> HashOpenFile(const UniqueFd& file, const std::filesystem::path& path) {
  Sha256 hash;
  std::vector<std::byte> block(1 << 20);
  int64_t offset = 0;
  while (const ssize_t count = pread(file.get(), block.data(), block.size(), offset)) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("read", path);
    hash.Add(std::span(block).first(count));
    offset += count;
  }
  return ToHex(hash.Finish());
}

bool IsOnlyOursToWrite(const UniqueFd& file) {
  struct stat about{};
  return file && fstat(file.get(), &about) == 0 && about.st_uid == geteuid() &&
         (about.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// A folder of small files that only this user can read or write. A failure loses only a note, so
// none is reported. Everything goes through the folder's descriptor, so that it cannot be swapped.
class Notes {
 public:
  explicit Notes(const std::filesystem::path& path) {
    if (!MakePrivateFolder(path).ok()) return;
    UniqueFd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat about{};
    if (!folder || fstat(folder.get(), &about) != 0 || about.st_uid != geteuid()) return;
    if ((about.st_mode & (S_IRWXG | S_IRWXO)) != 0) fchmod(folder.get(), S_IRWXU);
    if (IsOnlyOursToWrite(folder)) folder_ = std::move(folder);
  }

  std::string Read(const std::string& name) const {
    if (!folder_) return "";
    const UniqueFd note(
        openat(folder_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (!IsOnlyOursToWrite(note)) return "";
    std::array<char, 256> text{};
    return {text.data(),
            static_cast<size_t>(std::max<ssize_t>(read(note.get(), text.data(), text.size()), 0))};
  }

  void Write(const std::string& name, std::string_view text) const {
    if (!folder_) return;
    const std::string draft = fmt::format("{}.{}.tmp", name, gettid());
    const UniqueFd note(openat(folder_.get(), draft.c_str(),
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!note || write(note.get(), text.data(), text.size()) != std::ssize(text) ||
        renameat(folder_.get(), draft.c_str(), folder_.get(), name.c_str()) != 0) {
      unlinkat(folder_.get(), draft.c_str(), 0);
    }
  }

 private:
  UniqueFd folder_;
};

}  // namespace

bool IsSha256(std::string_view text) { return text.size() == 64 && IsHex(text); }
bool IsGitId(std::string_view text) { return text.size() == 40 && IsHex(text); }

StatusOr<std::string> HashFile(const std::filesystem::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return FileError("open", path);
  return HashOpenFile(file, path);
}

std::filesystem::path DefaultHashNotes() {
  const std::filesystem::path cache = UserCacheFolder();
  return cache.empty() ? cache : cache / "reprise" / "file-hashes";
}

StatusOr<std::string> RecallOrHashFile(const UniqueFd& file, const std::filesystem::path& path,
                                       const std::filesystem::path& notes) {
  struct stat about{};
  if (fstat(file.get(), &about) != 0) return FileError("read", path);
  std::error_code error;
  const std::filesystem::path real = canonical(path, error);
  if (error || notes.empty() || about.st_size < kSmallestNotedFile) return HashOpenFile(file, path);

  const Notes folder(notes);
  const std::string name = ToHex(Sha256().Add(real.native()).Finish());
  const std::string stamp = StampOf(about);
  if (const std::string text = folder.Read(name);
      text.starts_with(stamp) && IsSha256(text.substr(stamp.size()))) {
    return text.substr(stamp.size());
  }
  // A write from here on changes the stamp, so the note could never be taken for the new content's.
  AwaitNextStamp(about);
  ASSIGN_OR_RETURN(std::string hash, HashOpenFile(file, path));
  folder.Write(name, stamp + hash);
  return hash;
}

}  // namespace reprise
