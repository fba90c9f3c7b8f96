#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "scheduler/frontend.h"
#include "scheduler/http/completion_request.h"
#include "scheduler/http/connection.h"
#include "scheduler/http/upload_budget.h"
#include "scheduler/options.h"

namespace reprise::http {

// What each path does. Thread-safe.
class Routes {
 public:
  Routes(Frontend& frontend, const SchedulerOptions& options);

  // Answers the connection's current request, now or later. Call it on the connection's thread.
  void Serve(const std::shared_ptr<Connection>& connection) const;

 private:
  Response Get(const RequestHead& request) const;
  Response DescribeModels(std::string_view only_name) const;
  void Complete(Endpoint endpoint, const std::shared_ptr<Connection>& connection) const;

  Frontend& frontend_;
  const RequestLimits limits_;
  const std::shared_ptr<UploadBudget> uploads_;
  const int64_t started_unix_seconds_;
};

}  // namespace reprise::http
