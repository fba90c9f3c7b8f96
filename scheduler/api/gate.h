#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "scheduler/tenants/buffer_budget.h"
#include "scheduler/tenants/retry_delay.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

class FairExecutor;
class Quotas;
class RequestLog;
class TenantDirectory;

// What every protocol does before a request is served: it learns whose the request is, and reads
// it at that tenant's expense. Thread-safe, and no method blocks.
class Gate {
 public:
  // The references must outlive it.
  Gate(const TenantDirectory& tenants, Quotas& quotas, FairExecutor& executor, RequestLog& log,
       BufferBudget& buffers)
      : tenants_(tenants), quotas_(quotas), executor_(executor), log_(log), buffers_(buffers) {}

  // Takes the values of those headers, empty where absent. It accounts for its own refusals.
  StatusOr<Caller> Authenticate(std::string_view authorization, std::string_view traceparent,
                                std::string_view x_request_id) const;
  // Logs and counts any other refusal of a call that has not reached the Frontend.
  void NoteRefusal(const Caller& caller, const Status& error) const;

  // What is left of the tenant's rates now, as headers for the answer.
  std::vector<std::pair<std::string, std::string>> RateHeaders(const Tenant& tenant) const;

  // Begins a call of `caller` on a connection, or says why there is no room.
  template <typename Connection>
  StatusOr<std::shared_ptr<BufferBudget::Share>> Admit(const Caller& caller,
                                                       Connection& connection) const {
    RETURN_IF_ERROR(RetrySoon(connection.Claim(caller.tenant->name)));
    return buffers_.Open(caller.tenant->name);
  }

  // Call it once the request is whole, which its client may have put off until its key was revoked.
  StatusOr<Caller> Confirm(const Caller& caller) const;

  // Runs heavy work, such as parsing a body of `bytes`, on the threads that build prompts, in the
  // tenant's fair turn.
  void Offload(const Caller& caller, size_t bytes, std::function<void()> work) const;

 private:
  const TenantDirectory& tenants_;
  Quotas& quotas_;
  FairExecutor& executor_;
  RequestLog& log_;
  BufferBudget& buffers_;
};

}  // namespace reprise
