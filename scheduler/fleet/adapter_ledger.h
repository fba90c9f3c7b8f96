#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/fleet/conversation_table.h"

namespace reprise {

// The latest order to load or unload each adapter that any worker has carried out, and which
// workers have yet to. Workers report their orders, so every scheduler learns the same, and passes
// them on to a worker that restarts or joins. Not thread-safe.
class AdapterLedger {
 public:
  // A worker that fails has read an adapter's files in vain.
  static constexpr absl::Duration kRetryDelay = absl::Seconds(10);

  void Report(WorkerId worker, const v1::AdapterReport& report);
  void Untrack(WorkerId worker) { debtors_.erase(worker); }

  // For a new order: the time of day, or whatever is later than the order before.
  int64_t Stamp(std::string_view name, absl::Time time_of_day) const;
  // Null if there has been none. Then the workers' flags decide.
  const v1::AdapterOrder* LatestOrder(std::string_view name) const;
  // Whether some worker has held it, and no order has unloaded it since.
  bool IsLoaded(std::string_view name) const;

  // What to pass on to the worker now. If there is any, nothing more is due until Answered.
  std::vector<v1::AdapterOrder> TakeDue(WorkerId worker, absl::Time now);
  void Answered(WorkerId worker, bool succeeded, absl::Time now);

 private:
  // A worker that takes orders.
  struct Debtor {
    std::map<std::string, int64_t> carried_out;  // The stamps, by name.
    bool may_lack = true;
    bool is_asked = false;
    absl::Time due_at = absl::InfinitePast();
  };

  std::map<std::string, v1::AdapterOrder, std::less<>> latest_;
  std::set<std::string, std::less<>> ever_held_;
  absl::flat_hash_map<WorkerId, Debtor> debtors_;
};

}  // namespace reprise
