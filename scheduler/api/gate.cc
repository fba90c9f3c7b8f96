#include "scheduler/api/gate.h"

#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "scheduler/request/request_log.h"
#include "scheduler/tenants/fair_executor.h"
#include "scheduler/tenants/quotas.h"
#include "scheduler/tenants/tenant_directory.h"

namespace reprise {
namespace {

constexpr size_t kLongestRequestId = 256;

bool IsTraceId(std::string_view id) {
  return id.find_first_not_of("0123456789abcdef") == std::string_view::npos &&
         id.find_first_not_of('0') != std::string_view::npos;
}

// A W3C traceparent is "00-TRACE-PARENT-FLAGS", in 32, 16 and 2 hex digits. One that is malformed
// counts as none.
void ReadTraceparent(std::string_view text, Caller& caller) {
  if (text.size() < 55 || text[2] != '-' || text[35] != '-') return;
  if (!IsTraceId(text.substr(3, 32))) return;
  caller.trace_id = text.substr(3, 32);
  if (IsTraceId(text.substr(36, 16))) caller.parent_span_id = text.substr(36, 16);
  caller.is_sampled = std::string_view("02468ace").find(text[54]) == std::string_view::npos;
}

}  // namespace

StatusOr<Caller> Gate::Authenticate(std::string_view authorization, std::string_view traceparent,
                                    std::string_view x_request_id) const {
  const StatusOr<Caller> known = tenants_.Authenticate(authorization);
  Caller caller = known.value_or(Caller());
  ReadTraceparent(traceparent, caller);
  caller.request_id = x_request_id.substr(0, kLongestRequestId);
  if (known.ok()) return caller;
  log_.NoteUnauthenticated(caller, known.status());
  return known.status();
}

void Gate::NoteRefusal(const Caller& caller, const Status& error) const {
  log_.NoteRefusal(caller, error);
}

std::vector<std::pair<std::string, std::string>> Gate::RateHeaders(const Tenant& tenant) const {
  return quotas_.RateHeaders(tenant, absl::Now());
}

StatusOr<Caller> Gate::Confirm(const Caller& caller) const { return tenants_.Confirm(caller); }

void Gate::Offload(const Caller& caller, size_t bytes, std::function<void()> work) const {
  executor_.Post(*caller.tenant, 0, bytes, std::move(work));
}

}  // namespace reprise
