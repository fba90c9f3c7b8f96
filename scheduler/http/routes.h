#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "common/net/http/connection.h"
#include "scheduler/http/completion_request.h"
#include "scheduler/http/origins.h"
#include "scheduler/ports.h"

namespace reprise::http {

// What each path does. Thread-safe.
class Routes {
 public:
  // `ports` must outlive them.
  explicit Routes(const Ports& ports);

  // Answers the connection's current request, now or later. Call it on the connection's thread.
  void Serve(const std::shared_ptr<Connection>& connection) const;

 private:
  Response Get(Connection& connection) const;
  Response Metrics(const RequestHead& request) const;
  Response DescribeModels(std::string_view only_name) const;
  void Complete(Endpoint endpoint, const std::shared_ptr<Connection>& connection) const;

  const Ports& ports_;
  Frontend& frontend_;
  const RequestLimits limits_;
  const OriginPolicy origins_;
  const int64_t started_unix_seconds_;
};

}  // namespace reprise::http
