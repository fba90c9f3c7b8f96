#include "scheduler/service/administration.h"

#include <algorithm>
#include <climits>

#include "absl/time/clock.h"
#include "common/base/fault.h"
#include "common/base/log.h"
#include "scheduler/fleet/adapter_errand.h"
#include "scheduler/fleet/broadcast.h"
#include "scheduler/fleet/discovery.h"
#include "scheduler/receipts/receipt_log.h"
#include "scheduler/request/prompt_maker.h"
#include "scheduler/request/request_log.h"
#include "scheduler/request/resolve.h"

namespace reprise {
namespace {

Status FromWorker(const WorkerLink& link, const Status& error) {
  if (absl::IsUnimplemented(error)) {
    return FailedPrecondition("worker {} is of release 0.1.0: restart it", link.address());
  }
  const ErrorFactory& kind = absl::IsFailedPrecondition(error) ? FailedPrecondition : Unavailable;
  return kind("worker {}: {}", link.address(), MessageOf(error));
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

Status Administration::CheckAdmin(const Caller& caller) const {
  if (caller.tenant->admin) return OkStatus();
  Status denied = PermissionDenied("tenant \"{}\" is not an admin", caller.tenant->name);
  log_.NoteRefusal(caller, denied);
  return denied;
}

StatusOr<std::shared_ptr<WorkerLink>> Administration::FindWorker(const Caller& caller,
                                                                 const std::string& address) const {
  RETURN_IF_ERROR(CheckAdmin(caller));
  const std::vector<std::shared_ptr<WorkerLink>> links = discovery_.links();
  const auto found = std::ranges::find(links, address, &WorkerLink::address);
  if (found == links.end()) return NotFound("there is no worker \"{}\"", address);
  return *found;
}

StatusOr<v1::ListWorkersResponse> Administration::ListWorkers(const Caller& caller) const {
  RETURN_IF_ERROR(CheckAdmin(caller));
  return discovery_.ListWorkers();
}

void Administration::DrainWorker(const Caller& caller, const std::string& address,
                                 const Frontend::Callback<v1::DrainWorkerResponse>& done) {
  const StatusOr<std::shared_ptr<WorkerLink>> found = FindWorker(caller, address);
  if (!found.ok()) return done(found.status());
  LogInfo("draining a worker", {{"worker", address}, {"by", caller.tenant->name}});
  (*found)->client().Drain({}, [link = *found, done](const StatusOr<v1::DrainResponse>& response) {
    if (!response.ok()) return done(FromWorker(*link, response.status()));
    link->NoteDrainChanges(std::max<uint64_t>(response->drain_changes(), 1));  // 0.1.0 sends none.
    done(v1::DrainWorkerResponse());
  });
}

void Administration::UndrainWorker(const Caller& caller, const std::string& address,
                                   const Frontend::Callback<v1::UndrainWorkerResponse>& done) {
  const StatusOr<std::shared_ptr<WorkerLink>> found = FindWorker(caller, address);
  if (!found.ok()) return done(found.status());
  LogInfo("undraining a worker", {{"worker", address}, {"by", caller.tenant->name}});
  (*found)->client().Undrain([link = *found, done](const StatusOr<v1::UndrainResponse>& response) {
    if (!response.ok()) return done(FromWorker(*link, response.status()));
    link->NoteDrainChanges(response->drain_changes());
    done(v1::UndrainWorkerResponse());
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
            [this, tenant, done, unix_ms = purge.unix_ms()](const auto& answers) {
              fleet_.ForgetTenant(tenant);
              prompts_.ForgetTenants({TagOf(tenant)});
              receipts_.Purge({{TagOf(tenant), unix_ms}},
                              [done, total = SumUp(answers)](const Status& removed) {
                                removed.ok()
                                    ? done(total)
                                    : done(WithContext(removed, "the tenant's receipts remain"));
                              });
            });
}

void Administration::LoadAdapter(const Caller& caller, const v1::LoadAdapterRequest& request,
                                 const Frontend::Callback<v1::LoadAdapterResponse>& done) {
  Status status = CheckAdmin(caller);
  status.Update(CheckName("name", request.name()));
  if (request.path().empty() || request.path().size() > PATH_MAX) {
    status.Update(BadField("path", "must have 1 to {} bytes", PATH_MAX));
  }
  if (!status.ok()) return done(status);
  LogInfo("loading an adapter",
          {{"adapter", request.name()}, {"path", request.path()}, {"by", caller.tenant->name}});
  v1::AdapterOrder order;
  order.set_name(request.name());
  order.set_model(request.model());
  order.set_path(request.path());
  GiveAdapterOrder(fleet_, std::move(order), [done](const StatusOr<AdapterOutcome>& outcome) {
    if (!outcome.ok()) return done(outcome.status());
    v1::LoadAdapterResponse response;
    response.set_adapter_hash(outcome->hash);
    response.mutable_failures()->Assign(outcome->failures.begin(), outcome->failures.end());
    done(std::move(response));
  });
}

void Administration::UnloadAdapter(const Caller& caller, const std::string& name,
                                   const Frontend::Callback<v1::UnloadAdapterResponse>& done) {
  Status status = CheckAdmin(caller);
  status.Update(CheckName("name", name));
  if (!status.ok()) return done(status);
  LogInfo("unloading an adapter", {{"adapter", name}, {"by", caller.tenant->name}});
  v1::AdapterOrder order;
  order.set_name(name);
  GiveAdapterOrder(fleet_, std::move(order), [done](const StatusOr<AdapterOutcome>& outcome) {
    if (!outcome.ok()) return done(outcome.status());
    v1::UnloadAdapterResponse response;
    response.mutable_failures()->Assign(outcome->failures.begin(), outcome->failures.end());
    done(std::move(response));
  });
}

}  // namespace reprise
