#include "scheduler/api/gate.h"

#include <string>
#include <utility>

#include "scheduler/request/metrics.h"
#include "scheduler/tenants/fair_executor.h"
#include "scheduler/tenants/tenant_directory.h"

namespace reprise {
namespace {

// The second field of a W3C traceparent, "00-TRACE-PARENT-FLAGS". Empty if it is malformed.
std::string TraceIdOf(std::string_view traceparent) {
  constexpr size_t kBegin = 3;
  constexpr size_t kDigits = 32;
  constexpr size_t kWholeSize = 55;
  if (traceparent.size() < kWholeSize || traceparent[kBegin - 1] != '-' ||
      traceparent[kBegin + kDigits] != '-') {
    return "";
  }
  const std::string_view id = traceparent.substr(kBegin, kDigits);
  const bool is_valid = id.find_first_not_of("0123456789abcdef") == std::string_view::npos &&
                        id.find_first_not_of('0') != std::string_view::npos;
  return is_valid ? std::string(id) : "";
}

}  // namespace

StatusOr<Caller> Gate::Authenticate(std::string_view authorization,
                                    std::string_view traceparent) const {
  StatusOr<Caller> caller = tenants_.Authenticate(authorization);
  if (caller.ok()) {
    caller->trace_id = TraceIdOf(traceparent);
  } else {
    metrics_.CountUnauthenticated();
  }
  return caller;
}

StatusOr<Caller> Gate::Confirm(const Caller& caller) const {
  StatusOr<Caller> confirmed = tenants_.Confirm(caller);
  if (!confirmed.ok()) metrics_.CountUnauthenticated();
  return confirmed;
}

void Gate::Offload(const Caller& caller, size_t bytes, std::function<void()> work) const {
  executor_.Post(*caller.tenant, 0, bytes, std::move(work));
}

}  // namespace reprise
