#pragma once

#include <memory>

#include "common/base/status.h"
#include "common/net/connection_table.h"
#include "common/net/endpoint.h"
#include "scheduler/buffer_budget.h"
#include "scheduler/frontend.h"
#include "scheduler/options.h"
#include "scheduler/tenants/retry_delay.h"

namespace reprise {

// What the gRPC port and the HTTP port have in common.
struct Ports {
  // Begins a call of `caller` on a connection, of either protocol, or says why there is no room.
  template <typename Connection>
  StatusOr<std::shared_ptr<BufferBudget::Share>> Admit(const Caller& caller,
                                                       Connection& connection) const {
    RETURN_IF_ERROR(RetrySoon(connection.Claim(caller.tenant->name)));
    return buffers->Open(caller.tenant->name);
  }

  Frontend& frontend;
  const SchedulerOptions& options;
  TlsPems tls;
  std::shared_ptr<net::ConnectionTable> connections;
  std::shared_ptr<BufferBudget> buffers;
};

}  // namespace reprise
