#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/status.h"
#include "common/net/http/server.h"
#include "common/rpc/endpoint.h"

namespace reprise::http {

inline constexpr char kMetricsType[] = "text/plain; version=0.0.4; charset=utf-8";

// What a process says of itself. Any thread may ask.
struct Vitals {
  std::function<bool()> is_alive;
  std::function<bool()> is_ready;
  std::function<std::string()> metrics;  // In Prometheus's text format.
};

// Serves /healthz, /readyz and /metrics in plain HTTP, as --metrics-port does. It has a thread and
// a share of descriptors that no other port can use up. Port 0 takes a free one, which is logged.
StatusOr<std::unique_ptr<Server>> StartStatusPage(const HostPort& address, Vitals vitals);

}  // namespace reprise::http
