#pragma once

#include <memory>

#include "common/rpc/endpoint.h"
#include "worker/server/metrics.h"

struct mg_context;

namespace reprise {

// Serves /metrics, /healthz and /readyz in plain HTTP, on threads of its own.
class StatusPage {
 public:
  // Port 0 takes a free one. `metrics` outlive the page.
  static StatusOr<std::unique_ptr<StatusPage>> Start(const HostPort& address,
                                                     WorkerMetrics& metrics);
  StatusPage(const StatusPage&) = delete;
  StatusPage& operator=(const StatusPage&) = delete;
  ~StatusPage();

  int port() const;

 private:
  explicit StatusPage(mg_context* server) : server_(server) {}

  mg_context* const server_;
};

}  // namespace reprise
