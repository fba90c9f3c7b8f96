#pragma once

#include <memory>

#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "common/net/http/server.h"
#include "common/net/vitals.h"

namespace reprise::http {

inline constexpr char kMetricsType[] = "text/plain; version=0.0.4; charset=utf-8";

// Serves /healthz, /readyz and /metrics in plain HTTP, as --metrics-port does. It has a thread and
// a share of descriptors that no other port can use up. Port 0 takes a free one, which is logged.
StatusOr<std::unique_ptr<Server>> StartStatusPage(const HostPort& address, net::Vitals vitals);

}  // namespace reprise::http
