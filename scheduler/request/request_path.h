#pragma once

#include "common/base/status.h"
#include "scheduler/config/options.h"
#include "scheduler/fleet/fleet.h"
#include "scheduler/fleet/roll_call.h"
#include "scheduler/receipts/receipt_log.h"
#include "scheduler/request/auditor.h"
#include "scheduler/request/metrics.h"
#include "scheduler/request/open_streams.h"
#include "scheduler/request/prompt_maker.h"
#include "scheduler/request/request_log.h"
#include "scheduler/request/warmer.h"
#include "scheduler/tenants/buffer_budget.h"
#include "scheduler/tenants/fair_executor.h"
#include "scheduler/tenants/quotas.h"

namespace reprise {

// What a request passes through, in order. Each part is thread-safe, and outlives every request.
struct RequestPath {
  // Fleet::Select, but UNAVAILABLE in the first moments, while only some workers have been heard.
  StatusOr<Target> Select(const Fleet::Selector& selector) const;

  RequestLimits limits;
  ReplyOptions options;
  OpenStreams& streams;
  Quotas& quotas;
  BufferBudget& buffers;
  FairExecutor& executor;
  const RollCall& roll_call;
  PromptMaker& prompts;
  Fleet& fleet;
  Warmer& warmer;
  ReceiptLog& receipts;
  Auditor& auditor;
  Metrics& metrics;
  RequestLog& log;
};

}  // namespace reprise
