// Where the entries of a zip archive lie, with or without the zip64 extensions.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace reprise {

inline constexpr std::string_view kZipEntrySignature = "PK\3\4";

// Gives exactly `size` bytes of a file. It is asked only for bytes that the file has.
using RangeReader = std::function<StatusOr<std::string>(int64_t offset, int64_t size)>;

struct ZipEntry {
  int64_t offset = 0;  // Of its content, all of which is within the file.
  int64_t bytes = 0;
  uint32_t crc = 0;
};

using ZipDirectory = std::map<std::string, ZipEntry, std::less<>>;

// UNIMPLEMENTED names an entry that is compressed or encrypted, and DATA_LOSS any damage.
StatusOr<ZipDirectory> ReadZipDirectory(const RangeReader& read, int64_t file_size);

}  // namespace reprise
