#include "worker/tiers/chunk_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/base/file.h"
#include "worker/tiers/record_codec.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kFormatVersion = 1;
constexpr size_t kBlockBytes = 4096;
constexpr std::string_view kScratchName = "writing.tmp";
constexpr std::string_view kRecordsName = "records";

// The first block of every file. It has no gaps, and integers are little-endian.
struct alignas(kBlockBytes) Header {
  std::array<char, 8> magic = {'R', 'E', 'P', 'R', 'I', 'S', 'K', 'V'};
  uint32_t version = kFormatVersion;
  uint32_t chunk_tokens = 0;
  uint64_t layout = 0;
  uint64_t payload_bytes = 0;
  std::array<char, 64> fingerprint{};
  ChunkKey key{};
  TenantTag tenant{};
  XXH128_canonical_t checksum{};
  std::array<char, kBlockBytes - 152> zeros{};
};
static_assert(sizeof(Header) == kBlockBytes && std::has_unique_object_representations_v<Header>);

Header MakeHeader(const ChunkKind& kind, const ChunkLabel& label,
                  std::span<const std::byte> payload) {
  Header header{.chunk_tokens = static_cast<uint32_t>(kind.chunk_tokens),
                .layout = kind.layout,
                .payload_bytes = payload.size(),
                .key = label.key,
                .tenant = label.tenant};
  kind.fingerprint.copy(header.fingerprint.data(), header.fingerprint.size());
  XXH128_canonicalFromHash(&header.checksum, XXH3_128bits(payload.data(), payload.size()));
  return header;
}

std::string NameOf(const ChunkFile& file) {
  return fmt::format("{:016x}-{:016x}-{}.kv", file.kind, static_cast<uint64_t>(file.chunk.tenant),
                     ToHex(file.chunk.key));
}

std::optional<ChunkFile> ParseName(std::string_view name) {
  ChunkFile file;
  if (name.size() != NameOf(file).size()) return std::nullopt;
  const auto number = [&](size_t start, size_t digits) {
    uint64_t value = 0;
    std::from_chars(&name[start], &name[start + digits], value, 16);
    return value;
  };
  file.kind = number(0, 16);
  file.chunk.tenant = TenantTag{number(17, 16)};
  for (size_t i = 0; i < file.chunk.key.size(); ++i) file.chunk.key[i] = number(34 + 2 * i, 2);
  return NameOf(file) == name ? std::optional(file) : std::nullopt;
}

// Moves all of `bytes` with read or write, past the page cache where the file system and the
// memory allow. Returns false, with errno set, if it cannot.
template <typename Call, typename Byte>
bool TransferAll(Call call, int descriptor, std::span<Byte> bytes) {
  bool direct = fcntl(descriptor, F_SETFL, O_DIRECT) == 0;
  while (!bytes.empty()) {
    const ssize_t moved = call(descriptor, bytes.data(), bytes.size());
    if (moved > 0) {
      bytes = bytes.subspan(moved);
    } else if (moved == 0) {
      errno = ENODATA;
      return false;
    } else if ((errno == EINVAL || errno == EFAULT) && std::exchange(direct, false)) {
      fcntl(descriptor, F_SETFL, 0);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

Status SetModified(const fs::path& path, absl::Time time) {
  const std::array times = {absl::ToTimespec(time), absl::ToTimespec(time)};
  if (utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) == 0) return OkStatus();
  return FileError("set the time of", path);
}

}  // namespace

uint64_t ChunkKind::Hash() const {
  const Header header = MakeHeader(*this, {}, {});
  return XXH3_64bits_withSeed(&header, sizeof header, image_bytes);
}

ChunkFolder::ChunkFolder(fs::path path, ChunkKind kind, int descriptor)
    : path_(std::move(path)),
      kind_(std::move(kind)),
      kind_hash_(kind_.Hash()),
      descriptor_(descriptor) {}

ChunkFolder::~ChunkFolder() { close(descriptor_); }

StatusOr<std::unique_ptr<ChunkFolder>> ChunkFolder::Open(const fs::path& path, ChunkKind kind) {
  RETURN_IF_ERROR(MakePrivateFolder(path));
  const int descriptor = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return FileError("open", path);
  std::unique_ptr<ChunkFolder> folder(new ChunkFolder(path, std::move(kind), descriptor));
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError("lock", path);
    return FailedPrecondition("--kv-dir {} is in use by another worker", path.string());
  }
  unlink((path / kScratchName).c_str());  // Left by a crash, if it is there.
  return folder;
}

ChunkFile ChunkFolder::FileOf(const ChunkLabel& chunk) const {
  return {.chunk = chunk, .kind = kind_hash_, .bytes = int64_t{kBlockBytes} + kind_.image_bytes};
}

fs::path ChunkFolder::PathOf(const ChunkFile& file) const { return path_ / NameOf(file); }

StatusOr<std::vector<ChunkFile>> ChunkFolder::List() const {
  std::vector<ChunkFile> files;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error); entry != end(entry); entry.increment(error)) {
    std::optional<ChunkFile> file = ParseName(entry->path().filename().native());
    struct stat facts{};
    if (!file || lstat(entry->path().c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) continue;
    file->bytes = facts.st_size;
    file->chunk.last_used = absl::TimeFromTimespec(facts.st_mtim);
    files.push_back(*file);
  }
  if (error) return FailedPrecondition("cannot list {}: {}", path_.string(), error.message());
  return files;
}

// Nothing is synced: a file that a loss of power has torn fails its checksum.
Status ChunkFolder::WriteFile(const fs::path& path, const ChunkLabel& label,
                              std::span<const std::byte> payload) const {
  const fs::path scratch = path_ / kScratchName;
  const int descriptor = open(scratch.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return FileError("create", scratch);
  const absl::Cleanup tidy = [&] {
    close(descriptor);
    unlink(scratch.c_str());
  };
  const Header header = MakeHeader(kind_, label, payload);
  if (!TransferAll(write, descriptor, std::as_bytes(std::span(&header, 1))) ||
      !TransferAll(write, descriptor, payload)) {
    return FileError("write", scratch);
  }
  RETURN_IF_ERROR(SetModified(scratch, label.last_used));
  return rename(scratch.c_str(), path.c_str()) == 0 ? OkStatus() : FileError("create", path);
}

Status ChunkFolder::ReadFile(const fs::path& path, const ChunkLabel& label,
                             std::span<std::byte> payload) const {
  const int descriptor = open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0) return FileError("open", path);
  const absl::Cleanup tidy = [&] { close(descriptor); };
  Header found;
  if (!TransferAll(read, descriptor, std::as_writable_bytes(std::span(&found, 1))) ||
      !TransferAll(read, descriptor, payload)) {
    return FileError("read", path);
  }
  const Header expected = MakeHeader(kind_, label, payload);
  if (std::memcmp(&found, &expected, sizeof found) == 0) return OkStatus();
  return DataLoss("{} is damaged", path.string());
}

Status ChunkFolder::Write(const ChunkLabel& chunk, std::span<const std::byte> image) const {
  return WriteFile(PathOf(FileOf(chunk)), chunk, image);
}

Status ChunkFolder::Read(const ChunkLabel& chunk, std::span<std::byte> image) const {
  return ReadFile(PathOf(FileOf(chunk)), chunk, image);
}

Status ChunkFolder::Touch(const ChunkLabel& chunk) const {
  return SetModified(PathOf(FileOf(chunk)), chunk.last_used);
}

Status ChunkFolder::Remove(const ChunkFile& file) const {
  const fs::path path = PathOf(file);
  return unlink(path.c_str()) == 0 || errno == ENOENT ? OkStatus() : FileError("remove", path);
}

Status ChunkFolder::Sync() const {
  return fsync(descriptor_) == 0 ? OkStatus() : FileError("sync", path_);
}

Status ChunkFolder::PutRecords(const ConversationRecords& records) const {
  const std::string payload = EncodeRecords(records);
  return WriteFile(path_ / kRecordsName, {.last_used = absl::Now()},
                   std::as_bytes(std::span(payload)));
}

std::vector<TurnRecord> ChunkFolder::TakeRecords() const {
  const fs::path path = path_ / kRecordsName;
  std::error_code error;
  const uintmax_t bytes = fs::file_size(path, error);
  if (error) return {};
  std::string payload(std::max<uintmax_t>(bytes, kBlockBytes) - kBlockBytes, '\0');
  const Status status = ReadFile(path, {}, std::as_writable_bytes(std::span(payload)));
  // Records that cannot be removed might outlive a purge, so they are not used either.
  if (unlink(path.c_str()) != 0 || !status.ok()) return {};
  return DecodeRecords(payload);
}

}  // namespace reprise
