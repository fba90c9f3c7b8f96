#include "scheduler/service/administration.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "scheduler/fleet/broadcast.h"
#include "scheduler/fleet/discovery.h"
#include "scheduler/request/prompt_maker.h"

namespace reprise {
namespace {

Status CheckAdmin(const Caller& caller) {
  if (caller.tenant->admin) return OkStatus();
  return PermissionDenied("tenant \"{}\" is not an admin", caller.tenant->name);
}

v1::PurgeTenantResponse SumUp(
    const std::vector<WorkerAnswer<v1::WorkerPurgeTenantResponse>>& answers) {
  v1::PurgeTenantResponse total;
  for (const auto& [address, response] : answers) {
    if (!response.ok()) {
      total.add_unreached_workers(address);
      continue;
    }
    total.set_chunks(total.chunks() + response->chunks());
    total.set_conversations(total.conversations() + response->conversations());
  }
  return total;
}

}  // namespace

StatusOr<v1::ListWorkersResponse> Administration::ListWorkers(const Caller& caller) const {
  RETURN_IF_ERROR(CheckAdmin(caller));
  return discovery_.ListWorkers();
}

void Administration::DrainWorker(const Caller& caller, const std::string& address,
                                 const Frontend::Callback<v1::DrainWorkerResponse>& done) {
  if (const Status status = CheckAdmin(caller); !status.ok()) return done(status);
  const std::vector<std::shared_ptr<WorkerLink>> links = discovery_.links();
  const auto found = std::ranges::find(links, address, &WorkerLink::address);
  if (found == links.end()) return done(NotFound("there is no worker \"{}\"", address));

  LogInfo("draining a worker", {{"worker", address}, {"by", caller.tenant->name}});
  (*found)->client().Drain([link = *found, done](const StatusOr<v1::DrainResponse>& response) {
    if (!response.ok()) {
      return done(Unavailable("worker {}: {}", link->address(), MessageOf(response.status())));
    }
    link->NoteDraining();
    done(v1::DrainWorkerResponse());
  });
}

void Administration::PurgeTenant(const Caller& caller, const std::string& tenant,
                                 const Frontend::Callback<v1::PurgeTenantResponse>& done) {
  if (const Status status = CheckAdmin(caller); !status.ok()) return done(status);
  if (tenant.empty()) return done(InvalidArgument("tenant is empty"));

  LogInfo("purging a tenant", {{"tenant", tenant}, {"by", caller.tenant->name}});
  v1::WorkerPurgeTenantRequest request;
  request.set_tenant(tenant);
  v1::Purge& purge = *request.add_purges();
  purge.set_tenant_tag(static_cast<uint64_t>(TagOf(tenant)));
  purge.set_unix_ms(fleet_.OrderPurge(tenant, absl::Now()));
  Broadcast(discovery_.links(), &WorkerClient::PurgeTenant, request,
            [this, tenant, done](const auto& answers) {
              fleet_.ForgetTenant(tenant);
              prompts_.ForgetTenants({TagOf(tenant)});
              done(SumUp(answers));
            });
}

}  // namespace reprise
