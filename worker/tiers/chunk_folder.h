// The files of --kv-dir, in the format that docs/kv-tiers.md defines.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/kv/chunk.h"
#include "worker/kv/conversation_records.h"

namespace reprise {

// Chunks may be used only where all of these are equal.
struct ChunkKind {
  std::string fingerprint;
  int chunk_tokens = 0;
  int64_t image_bytes = 0;  // A multiple of 4096.
  uint64_t layout = 0;      // A hash of the order of an image's elements.

  // Covers the format's version too.
  uint64_t Hash() const;
};

// What a file's name and metadata say.
struct ChunkFile {
  ChunkLabel chunk;
  uint64_t kind = 0;  // ChunkKind::Hash
  int64_t bytes = 0;
};

// Every call blocks. Any thread may make them, but only one at a time may write a chunk. Images are
// aligned to 4096 bytes.
class ChunkFolder {
 public:
  // Creates the folder if it is missing, and locks it. FAILED_PRECONDITION if it is locked already.
  static StatusOr<std::unique_ptr<ChunkFolder>> Open(const std::filesystem::path& path,
                                                     ChunkKind kind);
  ChunkFolder(const ChunkFolder&) = delete;
  ChunkFolder& operator=(const ChunkFolder&) = delete;
  ~ChunkFolder();

  // The file that holds, or would hold, a chunk of this folder's own kind.
  ChunkFile FileOf(const ChunkLabel& chunk) const;

  // Chunks of every kind. Files with other names are none of its business.
  StatusOr<std::vector<ChunkFile>> List() const;

  // The file appears whole or not at all.
  Status Write(const ChunkLabel& chunk, std::span<const std::byte> image) const;
  // Fails unless the file is, bit for bit, what Write wrote.
  Status Read(const ChunkLabel& chunk, std::span<std::byte> image) const;
  // Notes the chunk's last use.
  Status Touch(const ChunkLabel& chunk) const;
  Status Remove(const ChunkFile& file) const;
  // Makes removals outlast a loss of power.
  Status Sync() const;

  // Records lie here only while no worker does: TakeRecords removes them. It returns none unless
  // they are whole and of this folder's kind.
  Status PutRecords(const ConversationRecords& records) const;
  std::vector<TurnRecord> TakeRecords() const;

 private:
  ChunkFolder(std::filesystem::path path, ChunkKind kind, int descriptor);

  std::filesystem::path PathOf(const ChunkFile& file) const;
  Status WriteFile(const std::filesystem::path& path, const ChunkLabel& label,
                   std::span<const std::byte> payload) const;
  Status ReadFile(const std::filesystem::path& path, const ChunkLabel& label,
                  std::span<std::byte> payload) const;

  const std::filesystem::path path_;
  const ChunkKind kind_;
  const uint64_t kind_hash_;
  const int descriptor_;  // Of the folder. It holds the lock.
};

}  // namespace reprise
