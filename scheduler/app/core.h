#pragma once

#include <list>
#include <memory>
#include <optional>

#include "scheduler/api/gate.h"
#include "scheduler/app/periodic.h"
#include "scheduler/config/options.h"
#include "scheduler/fleet/discovery.h"
#include "scheduler/fleet/model_catalog.h"
#include "scheduler/fleet/usage_herald.h"
#include "scheduler/request/request_path.h"
#include "scheduler/service/administration.h"
#include "scheduler/service/frontend.h"
#include "scheduler/service/monitor.h"
#include "scheduler/tenants/private_adapter_file.h"
#include "scheduler/tenants/tenant_directory.h"

namespace reprise {

// A scheduler less its listening ports. It makes the parts, gives each the others that it uses, and
// runs the threads that keep them up to date. No part knows of it.
class Core {
 public:
  // Fails on a bad option, tenants file or address. Workers are dialled in the background.
  static StatusOr<std::unique_ptr<Core>> Start(const SchedulerOptions& options, Resolver resolver);
  // Ends every request, and waits for all callbacks.
  ~Core();

  // For the ports.
  const Gate& gate() const { return gate_; }
  Frontend& frontend() { return frontend_; }
  Administration& administration() { return administration_; }
  Monitor& monitor() { return monitor_; }

  // For starting and stopping.
  const Fleet& fleet() const { return fleet_; }
  const ModelCatalog& catalog() const { return catalog_; }
  OpenStreams& streams() { return streams_; }

 private:
  Core(const SchedulerOptions& options, TemplateDate date, const ChatOptions& chats,
       Resolver resolver);

  void Tick();
  void RefreshTenants();
  void NotePrivateAdapters();

  Metrics metrics_;
  SpanExporter spans_;
  RequestLog log_;
  TenantDirectory tenants_;
  PrivateAdapterFile private_adapters_;
  Quotas quotas_;
  const std::shared_ptr<BufferBudget> buffers_;
  OpenStreams streams_;
  FairExecutor executor_;
  PromptMaker prompts_;
  Warmer warmer_;
  ReceiptLog receipts_;
  Fleet fleet_;
  Auditor auditor_;
  ModelCatalog catalog_;
  Discovery discovery_;
  RollCall roll_call_;
  const RequestPath path_;

  Gate gate_;
  Frontend frontend_;
  Administration administration_;
  Monitor monitor_;

  Status tenants_error_;            // Used by RefreshTenants alone.
  AdapterNames unlisted_adapters_;  // Private, and no tenant's. Used by NotePrivateAdapters alone.
  std::list<Periodic> threads_;
  std::optional<UsageHerald> herald_;
};

}  // namespace reprise
