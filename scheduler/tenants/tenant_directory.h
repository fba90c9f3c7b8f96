#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "scheduler/tenants/tenants_file.h"

namespace reprise {

// Says whose key a request bears. Thread-safe.
class TenantDirectory {
 public:
  using AdapterTest = std::function<bool(const std::string& name)>;

  // With an empty path, every caller is the tenant "default", an admin. An adapter that the file
  // ceases to list is hidden from all, until a Refresh finds that it `is_unloaded`.
  explicit TenantDirectory(
      std::filesystem::path file,
      AdapterTest is_unloaded = [](const std::string&) { return false; })
      : file_(std::move(file)), is_unloaded_(std::move(is_unloaded)) {}

  // Reads the file, if there is one and it has changed. Fails for as long as the file is
  // unreadable, which changes nothing, or rejected, which leaves what KeepStillListed does. Before
  // the first success there are no tenants. For one thread at a time.
  Status Refresh();

  // `authorization` is the header's value. UNAUTHENTICATED unless it is "Bearer " and a known key.
  StatusOr<Caller> Authenticate(std::string_view authorization) const;

  // The caller with the rights that its key has now. UNAUTHENTICATED if the key is no longer that
  // tenant's.
  StatusOr<Caller> Confirm(Caller caller) const;

 private:
  void NoteListedAdapters(const std::vector<TenantEntry>& entries);

  const std::filesystem::path file_;
  const AdapterTest is_unloaded_;
  // These four are used by Refresh alone.
  std::optional<std::string> content_;  // As last read.
  Status verdict_;
  AdapterNames listed_adapters_;    // In the last file that was accepted.
  AdapterNames unlisted_adapters_;  // Only in earlier ones, and still loaded.
  mutable absl::Mutex mutex_;
  TenantsByKey tenants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
