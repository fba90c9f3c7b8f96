#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/fleet/pool.h"
#include "scheduler/request/metrics.h"
#include "scheduler/request/prompt_maker.h"
#include "scheduler/tenants/fair_executor.h"

namespace reprise {

// Warms ahead. A reply's text may tokenize to other ids than were generated, and a template may
// print a past turn unlike the present one. The next turn would then miss the cache from that point
// on, so the worker is asked to prefill the true prefix while it is idle. Thread-safe.
class Warmer {
 public:
  struct Turn {
    std::shared_ptr<const Tenant> tenant;
    std::shared_ptr<const ServedModel> model;
    std::shared_ptr<const RemoteWorker> worker;
    absl::Time arrived_at;
    v1::WorkerGenerateRequest sent;  // With all of the reply in `generated`.
    v1::Chat chat;                   // Ending with the reply.
    absl::CivilDay template_date;
  };

  // The references must outlive it.
  Warmer(PromptMaker& prompts, FairExecutor& executor, Metrics& metrics)
      : prompts_(prompts), executor_(executor), metrics_(metrics) {}

  // Does nothing if too many turns are being warmed already.
  void Consider(Turn turn);

 private:
  // The ids with which the next turn will begin, if they fill a chunk that the worker lacks.
  std::optional<std::vector<TokenId>> MissingPrefix(Turn& turn);
  void Warm(const std::shared_ptr<Turn>& turn);

  PromptMaker& prompts_;
  FairExecutor& executor_;
  Metrics& metrics_;
  absl::Mutex mutex_;
  std::map<std::string, int> pending_ ABSL_GUARDED_BY(mutex_);  // Turns, by tenant.
};

}  // namespace reprise
