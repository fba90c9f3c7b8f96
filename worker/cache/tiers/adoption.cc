#include "worker/cache/tiers/adoption.h"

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

StatusOr<std::vector<fs::path>> AdoptedStoresIn(const fs::path& folder) {
  struct stat parent{};
  if (stat(folder.c_str(), &parent) != 0) return FileError("read", folder);
  std::vector<fs::path> stores;
  // Another user could have put one into such a folder.
  if ((parent.st_mode & S_IWOTH) != 0) return stores;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != end(entry); entry.increment(error)) {
    if (entry->path().filename().string().starts_with(kAdoptedStorePrefix)) {
      stores.push_back(entry->path());
    }
  }
  if (error) return FailedPrecondition("cannot list {}: {}", folder.string(), error.message());
  return stores;
}

Status AdoptRecords(const fs::path& store, const TenantSet& purged, RecordStore& records) {
  ConversationRecords theirs(std::numeric_limits<size_t>::max());
  const Status replayed = RecordFile(store, /*kind=*/0).Replay(theirs);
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
  RETURN_IF_ERROR(folder.TakeChunksOf(store, missed_there));
  RETURN_IF_ERROR(AdoptRecords(store, missed_there, records));
  MergePurges(theirs, purges);
  if (!missed_here.empty()) RETURN_IF_ERROR(WritePurges(folder.path(), purges));

  // It may itself have been given stores that it never took in.
  ASSIGN_OR_RETURN(const std::vector<fs::path> inner, AdoptedStoresIn(store));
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

Status AdoptStores(const ChunkFolder& folder, RecordStore& records, Purges& purges) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> stores, AdoptedStoresIn(folder.path()));
  for (const fs::path& store : stores) {
    LogInfo("taking in a store that has no worker", {{"folder", store.string()}});
    RETURN_IF_ERROR(AdoptStore(store, folder, records, purges));
  }
  return OkStatus();
}

}  // namespace reprise
