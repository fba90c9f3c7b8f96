// The input is tried as damage to each kind of file in --kv-dir, and as a file's name. Damage may
// lose what was stored, and never changes it.
#include <array>
#include <filesystem>

#include "common/base/file.h"
#include "common/cache/store_names.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/temp_dir.h"
#include "worker/cache/tiers/chunk_folder.h"
#include "worker/cache/tiers/record_file.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

struct alignas(4096) Image : std::array<std::byte, 4096> {};

std::string Encode(const ConversationRecords& records) {
  std::string entries;
  records.ForEach([&](const TurnRecord& record) { RecordFile::Encode(record, entries); });
  return entries;
}

// Damages the one file in `folder`, and says whether that changed it. Each three bytes of `edits`
// are an offset and the bits to flip there, or with no bits, the file's new size.
bool Damage(const fs::path& folder, std::string_view edits) {
  const fs::path path = fs::directory_iterator(folder)->path();
  const std::string original = ReadFile(path).value();
  std::string bytes = original;
  for (; edits.size() >= 3; edits.remove_prefix(3)) {
    const size_t number = static_cast<uint8_t>(edits[0]) | static_cast<uint8_t>(edits[1]) << 8;
    const size_t offset = number % (original.size() + 64);
    if (edits[2] == 0) bytes.resize(offset);
    if (offset < bytes.size()) bytes[offset] ^= edits[2];
  }
  REPRISE_CHECK(WriteFileAtomically(path, bytes).ok());
  return bytes != original;
}

// A damaged log gives no record that was not written.
void CheckRecords(const fs::path& path, std::string_view edits) {
  ConversationRecords records(8);
  std::string entries;
  for (const TurnRecord& record : {TurnRecord{"a", "chat", 43, 40}, TurnRecord{"bb", "", 7, 7},
                                   TurnRecord{"a", "chat", 90, 64}, TurnRecord{"bb", "", 0, 0}}) {
    RecordFile::Encode(record, entries);
    records.Put(record);
    if (record.tokens == 0) records.Take(record.tenant, record.conversation_id);
  }
  RecordFile file(path, {.kind = 1, .fingerprint = "f"});
  REPRISE_CHECK(file.Replace(entries).ok());
  const bool is_damaged = Damage(path, edits);
  ConversationRecords replayed(8);
  const bool is_refused = IsRefusal(file.Replay(replayed), {absl::StatusCode::kDataLoss});
  REPRISE_CHECK(is_damaged || (!is_refused && Encode(replayed) == Encode(records)));
  replayed.ForEach([&](TurnRecord record) {
    record.foreign.reset();  // Damage may have hidden whose the log is.
    std::string entry;
    RecordFile::Encode(record, entry);
    REPRISE_CHECK(entries.find(entry) != std::string::npos);
  });
  REPRISE_CHECK(fs::remove(path / kRecordsFileName));
}

void CheckChunk(const ChunkFolder& folder, const fs::path& path, std::string_view edits) {
  const ChunkLabel chunk = {.key = {1, 2, 3}, .tenant = TagOf("tenant")};
  Image written{};
  for (size_t i = 0; i < written.size(); ++i) written[i] = static_cast<std::byte>(i % 251);
  REPRISE_CHECK(folder.Write(chunk, written).ok());
  const bool is_damaged = Damage(path, edits);
  Image read{};
  REPRISE_CHECK(folder.Read(folder.FileOf(chunk), read).ok() ? read == written : is_damaged);
  REPRISE_CHECK(folder.Remove(folder.FileOf(chunk)).ok());
}

// A file that is listed can be removed by what the list says of it, or it would never leave.
void CheckName(const ChunkFolder& folder, const fs::path& path, std::string_view input) {
  std::string name(input.substr(0, 200));
  std::erase_if(name, [](char c) { return c == '/' || c == '\0'; });
  if (!WriteFileAtomically(path / name, "").ok()) return;
  const std::vector<ChunkFile> files = folder.List().value();
  for (const ChunkFile& file : files) {
    REPRISE_CHECK(folder.Remove(file).ok() && fs::is_empty(path));
  }
  fs::remove(path / name);
}

}  // namespace

void Fuzz(std::string_view input) {
  static const TempDir scratch;
  static const fs::path path = scratch.path() / "kv";
  static const auto folder =
      *ChunkFolder::Open(path, {.fingerprint = "f", .chunk_tokens = 16, .image = {4096}});
  CheckRecords(path, input);
  CheckChunk(*folder, path, input);
  if (input.ends_with(".kv")) CheckName(*folder, path, input);
}

}  // namespace reprise
