#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/net/http/connection.h"
#include "scheduler/tenants/tenant.h"

namespace reprise::http {

// One API's wire format. Routes sees to methods, origins, keys and the limits on bodies, so these
// functions hear only of requests that have passed all those. Any thread may call them.
struct Dialect {
  // A path for GET and HEAD. One that ends with a slash stands for all that begin with it.
  struct Resource {
    std::string path;
    // `rest` is what follows `path`.
    std::function<Response(const Caller&, std::string_view rest)> get;
  };

  struct Answerer {
    // Answers the connection's current request, now or later. It runs once, on the connection's
    // thread.
    std::function<void(const std::shared_ptr<Connection>&, const Caller&)> answer;
    // What it keeps of the request until the answer, besides what it gives to the request path.
    size_t held_bytes = 0;
  };

  // A path for POST.
  struct Action {
    std::string path;
    // It runs apart from the connections, in the tenant's turn, and so may take its time.
    std::function<StatusOr<Answerer>(std::string_view body)> read;
  };

  std::vector<Resource> resources;
  std::vector<Action> actions;
  // Words any error on those paths, starting from RefusalHead.
  std::function<Response(const Status&)> refusal;
};

}  // namespace reprise::http
