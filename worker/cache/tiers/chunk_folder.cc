#include "worker/cache/tiers/chunk_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/base/file.h"
#include "common/cache/recall.h"
#include "common/cache/store_names.h"
#include "worker/cache/tiers/store_file.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBlockBytes = 4096;

struct Section {
  uint64_t bytes = 0;
  XXH128_canonical_t checksum{};
};

// The first block of a chunk's file. It has no gaps, and integers are little-endian.
struct alignas(kBlockBytes) Header {
  std::array<char, 8> magic = {'R', 'E', 'P', 'R', 'I', 'S', 'K', 'V'};
  uint32_t version = kStoreFormat;
  uint32_t chunk_tokens = 0;
  uint64_t layout = 0;
  std::array<char, 64> fingerprint{};
  ChunkKey key{};
  TenantTag tenant{};
  DrafterTag drafter{};
  Section of_model;
  Section of_drafter;
  std::array<char, kBlockBytes - 184> zeros{};
};
static_assert(sizeof(Header) == kBlockBytes && std::has_unique_object_representations_v<Header>);

Section Describe(std::span<const std::byte> bytes) {
  Section section{.bytes = bytes.size()};
  if (bytes.empty()) return section;
  XXH128_canonicalFromHash(&section.checksum, XXH3_128bits(bytes.data(), bytes.size()));
  return section;
}

Header MakeHeader(const ChunkKind& kind, const ChunkFile& file, std::span<const std::byte> image) {
  Header header{.chunk_tokens = static_cast<uint32_t>(kind.chunk_tokens),
                .layout = kind.layout,
                .key = file.chunk.key,
                .tenant = file.chunk.tenant,
                .drafter = file.drafter,
                .of_model = Describe(image.first(kind.image.model_bytes)),
                .of_drafter = Describe(image.subspan(kind.image.model_bytes))};
  kind.fingerprint.copy(header.fingerprint.data(), header.fingerprint.size());
  return header;
}

std::string NameOf(const ChunkFile& file) {
  return fmt::format("{:016x}-{:016x}-{:016x}-{}{}", file.kind, static_cast<uint64_t>(file.drafter),
                     static_cast<uint64_t>(file.chunk.tenant), ToHex(file.chunk.key),
                     kChunkFileExtension);
}

std::optional<ChunkFile> ParseName(std::string_view name) {
  static const size_t name_bytes = NameOf({}).size();
  if (name.size() != name_bytes) return std::nullopt;
  const auto number = [&](size_t start, size_t digits) {
    uint64_t value = 0;
    std::from_chars(&name[start], &name[start + digits], value, 16);
    return value;
  };
  ChunkFile file{.chunk = {.tenant = TenantTag{number(34, 16)}},
                 .kind = number(0, 16),
                 .drafter = DrafterTag{number(17, 16)}};
  for (size_t i = 0; i < file.chunk.key.size(); ++i) file.chunk.key[i] = number(51 + 2 * i, 2);
  return NameOf(file) == name ? std::optional(file) : std::nullopt;
}

// Moves a whole file with readv or writev, past the page cache where the file system and the memory
// allow. Returns false, with errno set, if it cannot.
bool TransferAll(decltype(readv) call, int descriptor, Header& header, std::span<std::byte> image) {
  std::array parts = {iovec{&header, sizeof header}, iovec{image.data(), image.size()}};
  bool direct = fcntl(descriptor, F_SETFL, O_DIRECT) == 0;
  while (parts.back().iov_len > 0) {
    ssize_t moved = call(descriptor, parts.data(), parts.size());
    if (moved > 0) {
      for (iovec& part : parts) {
        const size_t done = std::min<size_t>(moved, part.iov_len);
        part = {static_cast<std::byte*>(part.iov_base) + done, part.iov_len - done};
        moved -= done;
      }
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

Status WriteError(std::string_view action, const fs::path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT;
  Status error = FileError(action, path);
  return full ? ResourceExhausted("{}", MessageOf(error)) : error;
}

Status SetModified(const fs::path& path, absl::Time time) {
  const std::array times = {absl::ToTimespec(time), absl::ToTimespec(time)};
  if (utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) == 0) return OkStatus();
  return FileError("set the time of", path);
}

Status Unlink(const fs::path& path) {
  return unlink(path.c_str()) == 0 || errno == ENOENT ? OkStatus() : FileError("remove", path);
}

// The purges that would remove the file.
std::array<TenantTag, 2> TagsOf(const ChunkFile& file) { return {file.chunk.tenant, kRecallTag}; }

StatusOr<std::vector<ChunkFile>> ListChunks(const fs::path& folder,
                                            const struct stat& folder_facts) {
  std::vector<ChunkFile> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != end(entry); entry.increment(error)) {
    std::optional<ChunkFile> file = ParseName(entry->path().filename().native());
    if (!file) continue;
    struct stat facts{};
    if (lstat(entry->path().c_str(), &facts) != 0) {
      if (errno == ENOENT) continue;
      return FileError("read", entry->path());
    }
    if (!IsTrusted(facts, folder_facts)) continue;
    file->bytes = facts.st_size;
    file->chunk.last_used = absl::TimeFromTimespec(facts.st_mtim);
    files.push_back(*file);
  }
  if (error) return FailedPrecondition("cannot list {}: {}", folder.string(), error.message());
  return files;
}

}  // namespace

std::string FingerprintOfKind(const fs::path& folder, uint64_t kind) {
  struct stat facts{};
  if (stat(folder.c_str(), &facts) != 0) return "";
  for (const ChunkFile& file : ListChunks(folder, facts).value_or(std::vector<ChunkFile>())) {
    if (file.kind != kind) continue;
    const fs::path path = folder / NameOf(file);
    const UniqueFd source(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    Header header;
    if (!source || read(source.get(), &header, sizeof header) != ssize_t{sizeof header}) continue;
    const ChunkKind stated{
        .fingerprint = {header.fingerprint.begin(), std::ranges::find(header.fingerprint, '\0')},
        .chunk_tokens = static_cast<int>(header.chunk_tokens),
        .image = {.model_bytes = static_cast<int64_t>(header.of_model.bytes)},
        .layout = header.layout};
    if (stated.Hash() == kind) return stated.fingerprint;
  }
  return "";
}

ChunkFolder::ChunkFolder(fs::path path, ChunkKind kind, UniqueFd lock, const struct stat& facts)
    : path_(std::move(path)),
      kind_(std::move(kind)),
      kind_hash_(kind_.Hash()),
      descriptor_(std::move(lock)),
      facts_(facts) {}

StatusOr<std::unique_ptr<ChunkFolder>> ChunkFolder::Open(const fs::path& path, ChunkKind kind) {
  RETURN_IF_ERROR(MakePrivateFolder(path));
  UniqueFd lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock) return FileError("open", path);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError("lock", path);
    return FailedPrecondition("--kv-dir {} is in use by another worker", path.string());
  }
  struct stat facts{};
  if (fstat(lock.get(), &facts) != 0) return FileError("read", path);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files must fail only the write.
  unlink((path / kChunkScratchName).c_str());  // Left by a crash, if it is there.
  return std::unique_ptr<ChunkFolder>(
      new ChunkFolder(path, std::move(kind), std::move(lock), facts));
}

ChunkFile ChunkFolder::FileOf(const ChunkLabel& chunk) const {
  return {.chunk = chunk,
          .kind = kind_hash_,
          .drafter = kind_.image.drafter(),
          .bytes = int64_t{kBlockBytes} + kind_.image.bytes()};
}

bool ChunkFolder::CanUse(const ChunkFile& file) const {
  return file.kind == kind_hash_ && Suffices(file.drafter, kind_.image.drafter());
}

fs::path ChunkFolder::PathOf(const ChunkFile& file) const { return path_ / NameOf(file); }

StatusOr<std::vector<ChunkFile>> ChunkFolder::List() const { return ListChunks(path_, facts_); }

// Nothing is synced: a file that a loss of power has torn fails its checksum.
Status ChunkFolder::Write(const ChunkLabel& chunk, std::span<const std::byte> image) const {
  const fs::path scratch = path_ / kChunkScratchName;
  const UniqueFd target(open(scratch.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!target) return WriteError("create", scratch);
  const absl::Cleanup tidy = [&] { unlink(scratch.c_str()); };
  const ChunkFile file = FileOf(chunk);
  Header header = MakeHeader(kind_, file, image);
  const std::span unchanged(const_cast<std::byte*>(image.data()), image.size());
  if (!TransferAll(writev, target.get(), header, unchanged)) return WriteError("write", scratch);
  RETURN_IF_ERROR(SetModified(scratch, chunk.last_used));
  const fs::path path = PathOf(file);
  const absl::MutexLock lock(&mutex_);
  if (rename(scratch.c_str(), path.c_str()) != 0) return WriteError("create", path);
  for (const TenantTag tag : TagsOf(file)) {
    if (spared_.contains(tag)) spared_[tag].insert(NameOf(file));
  }
  return OkStatus();
}

Status ChunkFolder::Read(const ChunkFile& file, std::span<std::byte> image) const {
  const fs::path path = PathOf(file);
  const UniqueFd source(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!source) return FileError("open", path);
  struct stat facts{};
  if (fstat(source.get(), &facts) != 0) return FileError("read", path);
  if (!IsTrusted(facts, facts_))
    return NotFound("{} has been replaced by another user", path.string());
  Header found;
  if (!TransferAll(readv, source.get(), found, image)) {
    return errno == ENODATA ? DataLoss("{} is cut short", path.string()) : FileError("read", path);
  }
  Header expected = MakeHeader(kind_, file, image);
  if (file.drafter != kind_.image.drafter()) expected.of_drafter = found.of_drafter;  // Unread.
  if (std::memcmp(&found, &expected, sizeof found) == 0) return OkStatus();
  return DataLoss("{} is damaged", path.string());
}

Status ChunkFolder::Touch(const ChunkFile& file) const {
  return SetModified(PathOf(file), file.chunk.last_used);
}

Status ChunkFolder::Remove(const ChunkFile& file) const {
  const absl::MutexLock lock(&mutex_);
  for (const TenantTag tag : TagsOf(file)) {
    if (spared_.contains(tag)) spared_[tag].erase(NameOf(file));
  }
  return Unlink(PathOf(file));
}

Status ChunkFolder::RemoveTenants(const TenantSet& tenants) const {
  const absl::MutexLock lock(&mutex_);
  for (const TenantTag tenant : tenants) spared_[tenant].clear();
  return RemoveOldChunks(tenants);
}

Status ChunkFolder::RemoveLeftovers(const TenantSet& tenants) const {
  const absl::MutexLock lock(&mutex_);
  TenantSet unfinished;
  for (const TenantTag tenant : tenants) {
    if (spared_.contains(tenant)) unfinished.insert(tenant);
  }
  return unfinished.empty() ? OkStatus() : RemoveOldChunks(unfinished);
}

Status ChunkFolder::RemoveOldChunks(const TenantSet& tenants) const {
  ASSIGN_OR_RETURN(const std::vector<ChunkFile> files, List());
  Status status;
  for (const ChunkFile& file : files) {
    for (const TenantTag tag : TagsOf(file)) {
      if (tenants.contains(tag) && !spared_.at(tag).contains(NameOf(file))) {
        status.Update(Unlink(PathOf(file)));
      }
    }
  }
  if (fsync(descriptor_.get()) != 0) status.Update(FileError("sync", path_));
  RETURN_IF_ERROR(status);
  for (const TenantTag tenant : tenants) spared_.erase(tenant);
  return OkStatus();
}

Status ChunkFolder::TakeChunksOf(const fs::path& other, const TenantSet& purged) const {
  struct stat other_facts{};
  if (stat(other.c_str(), &other_facts) != 0) return FileError("read", other);
  ASSIGN_OR_RETURN(const std::vector<ChunkFile> files, ListChunks(other, other_facts));
  for (const ChunkFile& file : files) {
    const fs::path path = other / NameOf(file);
    if (purged.contains(file.chunk.tenant) || purged.contains(kRecallTag)) {
      if (unlink(path.c_str()) != 0) return FileError("remove", path);
    } else if (rename(path.c_str(), PathOf(file).c_str()) != 0) {
      return FileError("move", path);
    }
  }
  return SyncFolder(other);
}

}  // namespace reprise
