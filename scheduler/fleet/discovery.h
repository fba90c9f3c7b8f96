#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "scheduler/config/options.h"
#include "scheduler/fleet/worker_link.h"

namespace reprise {

// The IP addresses of a name: none if it does not exist, an error if that could not be found out.
using Resolver = std::function<StatusOr<std::vector<std::string>>(const std::string& name)>;

// Asks the system, and may block for seconds.
StatusOr<std::vector<std::string>> ResolveName(const std::string& name);

// Keeps one link for each address that --worker-addresses lists or resolves to. Start, Refresh and
// Close are called one at a time; the rest is thread-safe.
class Discovery {
 public:
  // The references must outlive it.
  Discovery(DiscoveryOptions options, Resolver resolver, Fleet& fleet, ModelCatalog& catalog,
            WorkerLink::UsageListener on_usage)
      : options_(std::move(options)),
        resolver_(std::move(resolver)),
        fleet_(fleet),
        catalog_(catalog),
        on_usage_(std::move(on_usage)) {}

  // Fails on a malformed address or bad TLS files.
  Status Start();
  // Resolves the names again. A name that cannot be looked up keeps its addresses. The link to an
  // address that has gone is dropped once its requests have ended.
  void Refresh();
  void Close();

  // By address.
  std::vector<std::shared_ptr<WorkerLink>> links() const;
  v1::ListWorkersResponse ListWorkers() const;

 private:
  struct Source {
    HostPort given;
    bool is_dns = false;
    std::vector<std::string> addresses;
  };

  void Resolve(Source& source);
  Status AddLink(const std::string& address, const Source& source);

  const DiscoveryOptions options_;
  const Resolver resolver_;
  Fleet& fleet_;
  ModelCatalog& catalog_;
  const WorkerLink::UsageListener on_usage_;
  std::vector<Source> sources_;

  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<WorkerLink>> links_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
