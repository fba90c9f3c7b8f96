#pragma once

#include <string>

#include "reprise/v1/admin.pb.h"
#include "scheduler/frontend.h"

namespace reprise {

// The Admin service without a transport. Threads and callbacks are as in Frontend.
class Administration {
 public:
  explicit Administration(Core& core) : core_(core) {}

  StatusOr<v1::ListWorkersResponse> ListWorkers(const Caller& caller) const;
  void DrainWorker(const Caller& caller, const std::string& address,
                   const Frontend::Callback<v1::DrainWorkerResponse>& done);
  void PurgeTenant(const Caller& caller, const std::string& tenant,
                   const Frontend::Callback<v1::PurgeTenantResponse>& done);

 private:
  Core& core_;
};

}  // namespace reprise
