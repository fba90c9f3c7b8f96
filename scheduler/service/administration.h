#pragma once

#include <string>

#include "reprise/v1/admin.pb.h"
#include "scheduler/service/frontend.h"

namespace reprise {

class Fleet;
class PromptMaker;

// The Admin service without a transport. Threads and callbacks are as in Frontend.
class Administration {
 public:
  Administration(const Discovery& discovery, Fleet& fleet, PromptMaker& prompts)
      : discovery_(discovery), fleet_(fleet), prompts_(prompts) {}

  StatusOr<v1::ListWorkersResponse> ListWorkers(const Caller& caller) const;
  void DrainWorker(const Caller& caller, const std::string& address,
                   const Frontend::Callback<v1::DrainWorkerResponse>& done);
  void PurgeTenant(const Caller& caller, const std::string& tenant,
                   const Frontend::Callback<v1::PurgeTenantResponse>& done);

 private:
  const Discovery& discovery_;
  Fleet& fleet_;
  PromptMaker& prompts_;
};

}  // namespace reprise
