#pragma once

#include <memory>
#include <string>

#include "reprise/v1/admin.pb.h"
#include "scheduler/service/frontend.h"

namespace reprise {

class Fleet;
class PromptMaker;
class ReceiptLog;
class RequestLog;
class WorkerLink;

// The Admin service without a transport. Threads and callbacks are as in Frontend.
class Administration {
 public:
  Administration(const Discovery& discovery, Fleet& fleet, PromptMaker& prompts,
                 ReceiptLog& receipts, RequestLog& log)
      : discovery_(discovery), fleet_(fleet), prompts_(prompts), receipts_(receipts), log_(log) {}

  StatusOr<v1::ListWorkersResponse> ListWorkers(const Caller& caller) const;
  void DrainWorker(const Caller& caller, const std::string& address,
                   const Frontend::Callback<v1::DrainWorkerResponse>& done);
  void UndrainWorker(const Caller& caller, const std::string& address,
                     const Frontend::Callback<v1::UndrainWorkerResponse>& done);
  void PurgeTenant(const Caller& caller, const std::string& tenant,
                   const Frontend::Callback<v1::PurgeTenantResponse>& done);
  void LoadAdapter(const Caller& caller, const v1::LoadAdapterRequest& request,
                   const Frontend::Callback<v1::LoadAdapterResponse>& done);
  void UnloadAdapter(const Caller& caller, const std::string& name,
                     const Frontend::Callback<v1::UnloadAdapterResponse>& done);

 private:
  Status CheckAdmin(const Caller& caller) const;
  StatusOr<std::shared_ptr<WorkerLink>> FindWorker(const Caller& caller,
                                                   const std::string& address) const;

  const Discovery& discovery_;
  Fleet& fleet_;
  PromptMaker& prompts_;
  ReceiptLog& receipts_;
  RequestLog& log_;
};

}  // namespace reprise
