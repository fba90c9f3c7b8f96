#include "worker/cache/tiers/record_file.h"

#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <optional>
#include <utility>

#include "common/base/file.h"
#include "common/cache/store_names.h"
#include "worker/cache/tiers/chunk_kind.h"
#include "worker/cache/tiers/store_file.h"

namespace reprise {
namespace {

// Neither of these has gaps, and integers are little-endian.
struct LogHead {
  std::array<char, 8> magic = {'R', 'E', 'P', 'R', 'I', 'S', 'C', 'R'};
  uint64_t version = kStoreFormat;
  uint64_t kind = 0;
};

// Followed by the tenant and the conversation's id.
struct EntryHead {
  uint64_t checksum = 0;  // Of the rest of the entry.
  int64_t updated_unix_ms = 0;
  int32_t tokens = 0;
  int32_t canonical_end = 0;
  uint32_t tenant_bytes = 0;
  uint32_t id_bytes = 0;
};

uint64_t ChecksumOf(std::string_view entry) {
  entry.remove_prefix(sizeof(EntryHead::checksum));
  return XXH3_64bits(entry.data(), entry.size());
}

// Takes the first entry off `entries`, if it is whole.
std::optional<TurnRecord> TakeEntry(std::string_view& entries) {
  EntryHead head;
  if (entries.size() < sizeof head) return std::nullopt;
  std::memcpy(&head, entries.data(), sizeof head);
  const size_t bytes = sizeof head + head.tenant_bytes + head.id_bytes;
  if (bytes > entries.size() || ChecksumOf(entries.substr(0, bytes)) != head.checksum) {
    return std::nullopt;
  }
  const std::string_view names = entries.substr(sizeof head, bytes - sizeof head);
  entries.remove_prefix(bytes);
  return TurnRecord{.tenant = std::string(names.substr(0, head.tenant_bytes)),
                    .conversation_id = std::string(names.substr(head.tenant_bytes)),
                    .tokens = head.tokens,
                    .canonical_end = head.canonical_end,
                    .updated = absl::FromUnixMillis(head.updated_unix_ms)};
}

}  // namespace

void RecordFile::Encode(const TurnRecord& record, std::string& entries) {
  const size_t start = entries.size();
  entries +=
      StoredBytes(EntryHead{.updated_unix_ms = absl::ToUnixMillis(record.updated),
                            .tokens = record.tokens,
                            .canonical_end = record.canonical_end,
                            .tenant_bytes = static_cast<uint32_t>(record.tenant.size()),
                            .id_bytes = static_cast<uint32_t>(record.conversation_id.size())});
  entries.append(record.tenant).append(record.conversation_id);
  const uint64_t checksum = ChecksumOf(std::string_view(entries).substr(start));
  std::memcpy(&entries[start], &checksum, sizeof checksum);
}

RecordFile::RecordFile(const std::filesystem::path& folder, uint64_t kind)
    : path_(folder / kRecordsFileName), kind_(kind) {}

Status RecordFile::Replay(ConversationRecords& records) const {
  const StatusOr<std::string> content = ReadStoreFile(path_);
  if (!content.ok()) return absl::IsNotFound(content.status()) ? OkStatus() : content.status();
  std::string_view entries = *content;
  if (entries.size() < sizeof(LogHead) ||
      !entries.starts_with(StoredBytes(LogHead()).substr(0, offsetof(LogHead, kind)))) {
    return DataLoss("the start of {} is damaged", path_.string());
  }
  entries.remove_prefix(sizeof(LogHead));
  while (std::optional<TurnRecord> record = TakeEntry(entries)) {
    if (record->tokens == 0) {
      records.Take(record->tenant, record->conversation_id);
    } else {
      records.Put(*std::move(record));
    }
  }
  if (entries.empty()) return OkStatus();
  return DataLoss("the last {} bytes of {} are damaged", entries.size(), path_.string());
}

Status RecordFile::Replace(std::string_view entries) {
  appender_ = {};
  std::string content(StoredBytes(LogHead{.kind = kind_}));
  ASSIGN_OR_RETURN(appender_, ReplaceStoreFile(path_, content.append(entries)));
  return OkStatus();
}

Status RecordFile::Append(std::string_view entries) {
  if (!appender_) return FailedPrecondition("an earlier write to {} failed", path_.string());
  Status status = AppendToStoreFile(appender_, path_, entries);
  if (!status.ok()) appender_ = {};  // Nothing after half an entry could be read.
  return status;
}

Status RecordFile::Sync() const {
  if (appender_ && fsync(appender_.get()) != 0) return FileError("sync", path_);
  return SyncFolder(path_.parent_path());
}

}  // namespace reprise
