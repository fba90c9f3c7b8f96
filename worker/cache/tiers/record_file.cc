#include "worker/cache/tiers/record_file.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <optional>
#include <utility>

#include "common/base/file.h"
#include "common/cache/store_names.h"
#include "worker/cache/tiers/chunk_folder.h"
#include "worker/cache/tiers/chunk_kind.h"
#include "worker/cache/tiers/store_file.h"

namespace reprise {
namespace {

// None of these has gaps, and integers are little-endian.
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

// In place of `canonical_end` in an entry of no tokens: its id begins with an OriginHead. A reader
// that knows no origins takes such an entry for the deletion of a conversation that cannot exist.
constexpr int32_t kHasOrigin = -1;

// With tokens, it is a foreign record's. With none, it is the origin of the log's other records.
struct OriginHead {
  uint64_t mark = ~uint64_t{0};  // No conversation's id begins so, for it is not UTF-8.
  uint64_t kind = 0;
  int32_t tokens = 0;
  int32_t canonical_end = 0;
  std::array<char, 64> fingerprint{};
};

// Likewise: its id is an AdapterHead and an adapter's name.
constexpr int32_t kHasAdapter = -2;

// It comes just before the record that it belongs to, so a log that is cut short has both or none.
struct AdapterHead {
  uint64_t mark = ~uint64_t{0};
  uint64_t record_checksum = 0;
  std::array<char, 64> hash{};
};

// Names have up to 1,024 bytes. The bound keeps the search for an intact entry linear.
constexpr size_t kMaxEntryBytes = sizeof(EntryHead) + sizeof(OriginHead) + 2048;

// What `bytes` lack is left as it is by default.
template <typename Head>
Head HeadOf(std::string_view bytes) {
  Head head;
  bytes.copy(reinterpret_cast<char*>(&head), sizeof head);
  return head;
}

uint64_t ChecksumOf(std::string_view entry) {
  entry.remove_prefix(sizeof(EntryHead::checksum));
  return XXH3_64bits(entry.data(), entry.size());
}

// The size of the first entry by its own word, or 0 if no entry is so long.
size_t ClaimedSize(std::string_view entries) {
  const auto head = HeadOf<EntryHead>(entries);
  const size_t bytes = sizeof head + head.tenant_bytes + head.id_bytes;
  return bytes <= kMaxEntryBytes ? bytes : 0;
}

bool StartsIntact(std::string_view entries) {
  const size_t bytes = ClaimedSize(entries);
  return bytes > 0 && bytes <= entries.size() &&
         ChecksumOf(entries.substr(0, bytes)) == HeadOf<EntryHead>(entries).checksum;
}

// Whether this is one whole entry, but for one of the sizes in its head.
bool HasOnlyAWrongSize(std::string_view entry) {
  if (entry.size() < sizeof(EntryHead)) return false;
  return std::ranges::any_of(
      std::array{&EntryHead::tenant_bytes, &EntryHead::id_bytes}, [&](auto size) {
        auto head = HeadOf<EntryHead>(entry);
        head.*size -= ClaimedSize(entry) - entry.size();
        return StartsIntact(std::string(StoredBytes(head)).append(entry.substr(sizeof head)));
      });
}

// How far it is from a damaged entry to the next intact one. A tenant chooses its conversations'
// ids, so what looks like an entry inside the damaged one is not believed.
size_t SizeOfDamage(std::string_view entries) {
  const size_t claimed = ClaimedSize(entries);
  for (size_t bytes = 1; bytes < entries.size(); ++bytes) {
    if (StartsIntact(entries.substr(bytes)) &&
        (bytes >= claimed || HasOnlyAWrongSize(entries.substr(0, bytes)))) {
      return bytes;
    }
  }
  return entries.size();
}

// Sets `foreign` wherever the entry states an origin.
TurnRecord DecodeEntry(std::string_view entry) {
  const auto head = HeadOf<EntryHead>(entry);
  const std::string_view names = entry.substr(sizeof head);
  TurnRecord record{.tenant = std::string(names.substr(0, head.tenant_bytes)),
                    .conversation_id = std::string(names.substr(head.tenant_bytes)),
                    .tokens = head.tokens,
                    .canonical_end = head.canonical_end,
                    .updated = absl::FromUnixMillis(head.updated_unix_ms)};
  if (head.tokens != 0 || head.canonical_end != kHasOrigin) return record;
  const auto origin = HeadOf<OriginHead>(record.conversation_id);
  record.conversation_id.erase(0, sizeof origin);
  record.tokens = origin.tokens;
  record.canonical_end = origin.canonical_end;
  record.foreign = RecordOrigin{
      .kind = origin.kind,
      .fingerprint = {origin.fingerprint.begin(), std::ranges::find(origin.fingerprint, '\0')}};
  return record;
}

// Fills in the sizes and the checksum of `head`.
std::string MakeEntry(EntryHead head, std::string_view tenant, std::string_view id) {
  head.tenant_bytes = tenant.size();
  head.id_bytes = id.size();
  std::string entry = std::string(StoredBytes(head)).append(tenant).append(id);
  const uint64_t checksum = ChecksumOf(entry);
  std::memcpy(entry.data(), &checksum, sizeof checksum);
  return entry;
}

// `note` is the id of the last entry that stated an adapter, which may have been another record's.
AdapterUsed AdapterOf(std::string_view entry, std::string_view note) {
  const auto head = HeadOf<AdapterHead>(note);
  if (note.size() < sizeof head || head.record_checksum != HeadOf<EntryHead>(entry).checksum) {
    return {};
  }
  return {.name = std::string(note.substr(sizeof head)),
          .hash = {head.hash.begin(), std::ranges::find(head.hash, '\0')}};
}

}  // namespace

void RecordFile::Encode(const TurnRecord& record, std::string& entries) {
  EntryHead head{.updated_unix_ms = absl::ToUnixMillis(record.updated),
                 .tokens = record.tokens,
                 .canonical_end = record.canonical_end};
  std::string id = record.conversation_id;
  if (record.foreign) {
    OriginHead origin{.kind = record.foreign->kind,
                      .tokens = std::exchange(head.tokens, 0),
                      .canonical_end = std::exchange(head.canonical_end, kHasOrigin)};
    record.foreign->fingerprint.copy(origin.fingerprint.data(), origin.fingerprint.size());
    id.insert(0, StoredBytes(origin));
  }
  const std::string entry = MakeEntry(head, record.tenant, id);
  if (record.tokens > 0 && !record.adapter.hash.empty()) {
    AdapterHead adapter{.record_checksum = HeadOf<EntryHead>(entry).checksum};
    record.adapter.hash.copy(adapter.hash.data(), adapter.hash.size());
    entries += MakeEntry({.canonical_end = kHasAdapter}, "",
                         std::string(StoredBytes(adapter)) + record.adapter.name);
  }
  entries += entry;
}

RecordFile::RecordFile(const std::filesystem::path& folder, RecordOrigin own)
    : path_(folder / kRecordsFileName), own_(std::move(own)) {}

Status RecordFile::Replay(ConversationRecords& records) const {
  const StatusOr<std::string> content = ReadStoreFile(path_);
  if (!content.ok()) return absl::IsNotFound(content.status()) ? OkStatus() : content.status();
  std::string_view entries = *content;
  const uint64_t kind = HeadOf<LogHead>(entries).kind;
  size_t damaged = entries.starts_with(StoredBytes(LogHead{.kind = kind})) ? 0 : sizeof(LogHead);
  entries.remove_prefix(std::min(entries.size(), sizeof(LogHead)));

  std::optional<RecordOrigin> writer;
  if (kind == own_.kind) writer = own_;
  std::string adapter_note;
  while (!entries.empty()) {
    if (!StartsIntact(entries)) {
      const size_t bytes = SizeOfDamage(entries);
      damaged += bytes;
      entries.remove_prefix(bytes);
      continue;
    }
    const size_t bytes = ClaimedSize(entries);
    TurnRecord record = DecodeEntry(entries.substr(0, bytes));
    record.adapter = AdapterOf(entries, std::exchange(adapter_note, {}));
    entries.remove_prefix(bytes);
    if (record.tokens == 0 && record.canonical_end == kHasAdapter) {
      adapter_note = std::move(record.conversation_id);
    } else if (record.tokens == 0 && record.foreign) {
      writer = std::move(record.foreign);
    } else if (record.tokens == 0) {
      records.Take(record.tenant, record.conversation_id);
    } else {
      if (!writer) writer = RecordOrigin{kind, FingerprintOfKind(path_.parent_path(), kind)};
      if (!record.foreign) record.foreign = writer;
      if (record.foreign->kind == own_.kind || record.foreign->fingerprint == own_.fingerprint) {
        record.foreign.reset();
      }
      records.Put(std::move(record));
    }
  }
  return damaged == 0 ? OkStatus()
                      : DataLoss("{} bytes of {} are damaged", damaged, path_.string());
}

Status RecordFile::Replace(std::string_view entries) {
  appender_ = {};
  std::string content(StoredBytes(LogHead{.kind = own_.kind}));
  Encode({.foreign = own_}, content);
  ASSIGN_OR_RETURN(appender_, ReplaceStoreFile(path_, content.append(entries)));
  return OkStatus();
}

Status RecordFile::Append(std::string_view entries) {
  if (!appender_) return FailedPrecondition("an earlier write to {} failed", path_.string());
  Status status = AppendToStoreFile(appender_, path_, entries);
  if (!status.ok()) appender_ = {};  // Half an entry may hide those after it.
  return status;
}

Status RecordFile::Sync() const {
  if (appender_ && fsync(appender_.get()) != 0) return FileError("sync", path_);
  return SyncFolder(path_.parent_path());
}

}  // namespace reprise
