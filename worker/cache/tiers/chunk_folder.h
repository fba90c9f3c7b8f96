// The chunks' files in --kv-dir, as docs/reference/kv-format.md defines them.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/base/unique_fd.h"
#include "worker/cache/pool/chunk.h"
#include "worker/cache/tiers/chunk_kind.h"

namespace reprise {

// What a file's name and metadata say.
struct ChunkFile {
  ChunkLabel chunk;
  uint64_t kind = 0;  // ChunkKind::Hash
  DrafterTag drafter = DrafterTag::kNone;
  int64_t bytes = 0;
};

// The fingerprint that a folder's chunks of that kind state. Empty if none can be read. It blocks.
std::string FingerprintOfKind(const std::filesystem::path& folder, uint64_t kind);

// Every call blocks. Any thread may make them, but only one at a time may write a chunk. Images are
// of the folder's own kind, and aligned to 4096 bytes.
class ChunkFolder {
 public:
  // Creates the folder if it is missing, and locks it. FAILED_PRECONDITION if it is locked already.
  static StatusOr<std::unique_ptr<ChunkFolder>> Open(const std::filesystem::path& path,
                                                     ChunkKind kind);

  const std::filesystem::path& path() const { return path_; }

  // The file that Write would make of a chunk.
  ChunkFile FileOf(const ChunkLabel& chunk) const;
  // Whether, by its name, the file holds all of an image.
  bool CanUse(const ChunkFile& file) const;

  // Chunks of every kind. Files with other names, or that are not trusted, are none of its
  // business.
  StatusOr<std::vector<ChunkFile>> List() const;

  // The file appears whole or not at all. RESOURCE_EXHAUSTED if the disk is full.
  Status Write(const ChunkLabel& chunk, std::span<const std::byte> image) const;
  // Fails unless the image is, bit for bit, what was written: DATA_LOSS if the file is damaged, and
  // NOT_FOUND if it has gone. Any other error leaves open whether it is sound.
  Status Read(const ChunkFile& file, std::span<std::byte> image) const;
  // Notes the chunk's last use.
  Status Touch(const ChunkFile& file) const;
  Status Remove(const ChunkFile& file) const;
  // Removes the tenants' chunks of every kind, so that not even a loss of power brings them back.
  // Here and in the next two, kRecallTag stands for all tenants.
  Status RemoveTenants(const TenantSet& tenants) const;
  // Removes what RemoveTenants has failed to, and spares the chunks that were written since.
  Status RemoveLeftovers(const TenantSet& tenants) const;
  // Moves another folder's chunks here, but removes those of the tenants in `purged`.
  Status TakeChunksOf(const std::filesystem::path& other, const TenantSet& purged) const;

 private:
  ChunkFolder(std::filesystem::path path, ChunkKind kind, UniqueFd lock, const struct stat& facts);

  std::filesystem::path PathOf(const ChunkFile& file) const;
  Status RemoveOldChunks(const TenantSet& tenants) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path path_;
  const ChunkKind kind_;
  const uint64_t kind_hash_;
  const UniqueFd descriptor_;  // Of the folder. It holds the lock.
  const struct stat facts_;
  mutable absl::Mutex mutex_;
  // For each tenant whose removal is unfinished, the names of the chunks written since it began.
  mutable std::map<TenantTag, std::set<std::string>> spared_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
