// An archive is its entries, each behind a header of its own, then a directory of them, and then an
// end record that says where the directory is. PKWARE's APPNOTE.TXT, section 4.3, has the fields.
#include "common/checkpoint/zip_directory.h"

#include <algorithm>

#include "common/base/escape.h"
#include "common/checkpoint/byte_cursor.h"

namespace reprise {
namespace {

constexpr uint64_t kEntryHeaderBytes = 30;
constexpr uint64_t kEndRecordBytes = 22;
constexpr uint64_t kZip64EndRecordBytes = 56;
constexpr uint64_t kZip64LocatorBytes = 20;
constexpr uint64_t kLongestComment = 0xFFFF;
constexpr uint64_t kLongestDirectory = 4 << 20;  // Some 50,000 entries.

struct ZipFile {
  bool Has(uint64_t offset, uint64_t bytes) const {
    return offset <= size && bytes <= size - offset;
  }

  StatusOr<std::string> Read(uint64_t offset, uint64_t bytes) const {
    if (Has(offset, bytes)) return read(offset, bytes);
    return DataLoss("the zip directory points past the end of the file");
  }

  const RangeReader& read;
  uint64_t size;
};

StatusOr<std::string> ReadDirectoryRecords(const ZipFile& file) {
  const uint64_t tail_bytes =
      std::min(file.size, kZip64LocatorBytes + kEndRecordBytes + kLongestComment);
  ASSIGN_OR_RETURN(const std::string tail, file.Read(file.size - tail_bytes, tail_bytes));
  const size_t at = tail.rfind("PK\5\6");
  if (at == std::string::npos || at < kZip64LocatorBytes || tail_bytes - at < kEndRecordBytes) {
    return DataLoss("the file is truncated: it does not end in a zip directory");
  }
  ByteCursor end(std::string_view(tail).substr(at - kZip64LocatorBytes));
  ByteCursor locator(end.Take(kZip64LocatorBytes));
  end.Take(12);  // The signature, disks and counts.
  uint64_t bytes = end.Number(4);
  uint64_t offset = end.Number(4);
  if (locator.Take(4) == "PK\6\7") {
    locator.Take(4);  // A disk.
    ASSIGN_OR_RETURN(const std::string record, file.Read(locator.Number(8), kZip64EndRecordBytes));
    ByteCursor wide(record);
    if (wide.Take(4) != "PK\6\6") return DataLoss("the zip64 end record is damaged");
    wide.Take(36);  // Its size, versions, disks and counts.
    bytes = wide.Number(8);
    offset = wide.Number(8);
  }
  if (bytes > kLongestDirectory) {
    return DataLoss("the zip directory claims {} bytes, and the limit is {}", bytes,
                    kLongestDirectory);
  }
  return file.Read(offset, bytes);
}

// The extra field that holds, in order, those of an entry's numbers that did not fit 32 bits.
ByteCursor FindZip64Field(ByteCursor extras) {
  while (!extras.empty()) {
    const uint64_t id = extras.Number(2);
    const ByteCursor field(extras.Take(extras.Number(2)));
    if (id == 1) return field;
  }
  return extras;
}

Status AddZipEntry(const ZipFile& file, ByteCursor& records, ZipDirectory& directory) {
  const std::string_view signature = records.Take(4);
  records.Take(4);  // Versions.
  const bool encrypted = (records.Number(2) & 1) != 0;
  const bool compressed = records.Number(2) != 0;
  records.Take(4);  // The time.
  const uint32_t crc = records.Number(4);
  uint64_t stored_bytes = records.Number(4);
  uint64_t bytes = records.Number(4);
  const uint64_t name_bytes = records.Number(2);
  const uint64_t extra_bytes = records.Number(2);
  const uint64_t comment_bytes = records.Number(2);
  records.Take(8);  // A disk and attributes.
  uint64_t offset = records.Number(4);
  const std::string_view name = records.Take(name_bytes);
  ByteCursor wide = FindZip64Field(ByteCursor(records.Take(extra_bytes)));
  records.Take(comment_bytes);
  for (uint64_t* number : {&bytes, &stored_bytes, &offset}) {
    if (*number == UINT32_MAX) *number = wide.Number(8);
  }
  if (signature != "PK\1\2" || records.overran() || wide.overran()) {
    return DataLoss("the zip directory is damaged");
  }
  const std::string shown = EscapeControls(name.substr(0, 200));
  if (encrypted || compressed) {
    return Unimplemented("the zip entry {} is {}, which is not supported", shown,
                         encrypted ? "encrypted" : "compressed");
  }

  // Only the entry's own header tells how much padding comes before its content.
  ASSIGN_OR_RETURN(const std::string text, file.Read(offset, kEntryHeaderBytes + name_bytes));
  ByteCursor header(text);
  header.Take(26);  // The signature, and what the directory repeats.
  const bool same_length = header.Number(2) == name_bytes;
  offset += text.size() + header.Number(2);
  if (!text.starts_with(kZipEntrySignature) || !same_length || !text.ends_with(name) ||
      stored_bytes != bytes || !file.Has(offset, bytes) || directory.contains(name)) {
    return DataLoss("the zip entry {} is damaged", shown);
  }
  directory[std::string(name)] = {static_cast<int64_t>(offset), static_cast<int64_t>(bytes), crc};
  return OkStatus();
}

}  // namespace

StatusOr<ZipDirectory> ReadZipDirectory(const RangeReader& read, int64_t file_size) {
  const ZipFile file{read, static_cast<uint64_t>(file_size)};
  ASSIGN_OR_RETURN(const std::string text, ReadDirectoryRecords(file));
  ZipDirectory directory;
  ByteCursor records(text);
  while (!records.empty()) RETURN_IF_ERROR(AddZipEntry(file, records, directory));
  return directory;
}

}  // namespace reprise
