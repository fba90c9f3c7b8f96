// The log of conversation records in --kv-dir, as docs/reference/kv-format.md defines it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/base/unique_fd.h"
#include "worker/cache/pool/conversation_records.h"

namespace reprise {

// Every call blocks. For one thread at a time, in the worker that has locked the folder.
class RecordFile {
 public:
  // Adds the record to `entries`. One of no tokens says that its conversation is forgotten.
  static void Encode(const TurnRecord& record, std::string& entries);

  // `own` is this worker's.
  RecordFile(const std::filesystem::path& folder, RecordOrigin own);

  // Applies the entries in order, and marks the records of other fingerprints as foreign. A missing
  // file has none. DATA_LOSS if it had to skip some that are damaged or cut short. After any other
  // error nothing is known of the file, which must then not be replaced.
  Status Replay(ConversationRecords& records) const;

  // The file has these entries from now on or, after an error, those that it had.
  Status Replace(std::string_view entries);
  // Fails unless every change since the last Replace, and that one too, has succeeded.
  Status Append(std::string_view entries);
  // Makes the changes so far outlast a loss of power.
  Status Sync() const;

 private:
  const std::filesystem::path path_;
  const RecordOrigin own_;
  UniqueFd appender_;
};

}  // namespace reprise
