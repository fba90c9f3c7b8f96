#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "common/hub/http_client.h"
#include "common/hub/hub.h"
#include "common/hub/hub_cache.h"

namespace reprise {

struct HubListing {
  std::string commit;
  std::set<std::string, std::less<>> files;
  bool is_private = false;
};

// Talks to the hub about one repository, and tries again where a failure may pass, after as long
// as the hub asks.
class HubClient {
 public:
  // `options` and `cache` must outlive this.
  HubClient(const HubOptions& options, std::string repository, const HubCache& cache);

  StatusOr<HubListing> List(std::string_view revision);

  // Puts a file into the cache's snapshot. A blob that is there already is checked, and replaced
  // if it is damaged.
  Status Fetch(std::string_view commit, std::string_view file);

 private:
  struct RemoteFile {
    std::string name;
    std::string url;
    std::string hash;  // SHA-256 for a large file, and Git's blob id for a small one.
    int64_t size = 0;
  };

  // Repeats `attempt` while it is UNAVAILABLE. An attempt that raises `progress` is not counted.
  Status Retry(
      const std::function<Status()>& attempt,
      const std::function<int64_t()>& progress = [] { return 0; }) const;

  StatusOr<RemoteFile> Describe(std::string_view commit, std::string_view file);
  Status Download(const RemoteFile& remote, const std::filesystem::path& blob);
  Status Continue(const RemoteFile& remote, const UniqueFd& file,
                  const std::filesystem::path& draft);
  Status Explain(const Status& status) const;

  const HubOptions& options_;
  const std::string repository_;
  const HubCache& cache_;
  HttpClient http_;
};

}  // namespace reprise
