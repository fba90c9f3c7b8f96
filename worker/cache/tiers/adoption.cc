#include "worker/cache/tiers/adoption.h"

#include <unistd.h>

#include <future>
#include <limits>
#include <vector>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/cache/store_names.h"
#include "worker/cache/tiers/store_file.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// The folders inside `folder` whose names begin so. Where every user may write, only this user's.
StatusOr<std::vector<fs::path>> StoresIn(const fs::path& folder, std::string_view prefix) {
  struct stat parent{};
  if (stat(folder.c_str(), &parent) != 0) return FileError("read", folder);
  std::vector<fs::path> stores;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != end(entry); entry.increment(error)) {
    const fs::path& path = entry->path();
    if (!path.filename().string().starts_with(prefix)) continue;
    struct stat facts{};
    if (lstat(path.c_str(), &facts) != 0) return FileError("read", path);
    if ((parent.st_mode & S_IWOTH) != 0 && facts.st_uid != geteuid()) {
      LogWarning("another user's folder is left alone", {{"folder", path.string()}});
    } else if (std::error_code dangling; entry->is_directory(dangling)) {
      stores.push_back(path);
    }
  }
  if (error) return FailedPrecondition("cannot list {}: {}", folder.string(), error.message());
  return stores;
}

Status AdoptRecords(const fs::path& store, const TenantSet& purged, RecordStore& records) {
  ConversationRecords theirs(std::numeric_limits<size_t>::max());
  const Status replayed = RecordFile(store, records.origin()).Replay(theirs);
  if (!absl::IsDataLoss(replayed)) RETURN_IF_ERROR(replayed);
  theirs.TakeIf(RecordsOf(purged));
  theirs.ForEach([&](const TurnRecord& record) {
    const TurnRecord* const own = records.Find(record.tenant, record.conversation_id);
    if (own == nullptr || own->updated < record.updated) records.Put(record);
  });
  const auto synced = std::make_shared<std::promise<Status>>();
  records.WhenSynced([synced](const Status& status) { synced->set_value(status); });
  return synced->get_future().get();
}

Status AdoptStore(const fs::path& store, const ChunkFolder& folder, RecordStore& records,
                  Purges& purges) {
  ASSIGN_OR_RETURN(const Purges theirs, ReadPurges(store));
  const TenantSet missed_here = MissedPurges(purges, theirs);
  const TenantSet missed_there = MissedPurges(theirs, purges);
  if (!missed_here.empty()) RETURN_IF_ERROR(folder.RemoveTenants(missed_here));
  records.TakeIf(RecordsOf(missed_here));
  // The records come first, for it may take the chunks to tell their fingerprint.
  RETURN_IF_ERROR(AdoptRecords(store, missed_there, records));
  RETURN_IF_ERROR(folder.TakeChunksOf(store, missed_there));
  MergePurges(theirs, purges);
  if (!missed_here.empty()) RETURN_IF_ERROR(WritePurges(folder.path(), purges));

  // It may itself have been given stores that it never took in.
  ASSIGN_OR_RETURN(const std::vector<fs::path> inner, StoresIn(store, kAdoptedStorePrefix));
  for (const fs::path& path : inner) RETURN_IF_ERROR(AdoptStore(path, folder, records, purges));
  for (const std::string_view name : kStoreFileNames) {
    if (unlink((store / name).c_str()) != 0 && errno != ENOENT) {
      return FileError("remove", store / name);
    }
  }
  std::error_code files_of_others;
  fs::remove(store, files_of_others);
  return OkStatus();
}

}  // namespace

Status CheckNoStoresOfServe(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> stores, StoresIn(folder, kWorkerStorePrefix));
  for (const fs::path& store : stores) {
    std::error_code error;
    for (fs::directory_iterator entry(store, error); entry != end(entry); entry.increment(error)) {
      if (!IsPartOfAStore(entry->path().filename().native())) continue;
      return FailedPrecondition(
          "{} is a store of `reprise serve`, which this worker's purges would miss: make that "
          "folder a worker's --kv-dir, or rename each {}N to {}N to have it taken in",
          store.string(), kWorkerStorePrefix, kAdoptedStorePrefix);
    }
    if (error) return FailedPrecondition("cannot list {}: {}", store.string(), error.message());
  }
  return OkStatus();
}

Status AdoptStores(const ChunkFolder& folder, RecordStore& records, Purges& purges) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> stores,
                   StoresIn(folder.path(), kAdoptedStorePrefix));
  for (const fs::path& store : stores) {
    LogInfo("taking in a store that has no worker", {{"folder", store.string()}});
    RETURN_IF_ERROR(AdoptStore(store, folder, records, purges));
  }
  return OkStatus();
}

}  // namespace reprise
