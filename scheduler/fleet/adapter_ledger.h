#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/fleet/conversation_table.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// The latest order to load or unload each adapter that any worker has carried out, and which
// workers have yet to. Workers report their orders, so every scheduler learns the same, and passes
// them on to a worker that restarts or joins. That an adapter is private travels the same way.
// Not thread-safe.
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

  // Takes the `adapters` of all tenants, as they are now.
  void SetListed(const AdapterNames& names);
  // Takes names that were private before this scheduler started.
  void KeepPrivate(const AdapterNames& names);
  // Whether a tenant has listed it while it was loaded. That lasts until the name is unloaded and
  // then loaded anew.
  bool IsPrivate(std::string_view name) const { return private_.contains(name); }
  const AdapterNames& private_names() const { return private_; }

  // What to pass on to the worker now. If there is any, nothing more is due until Answered.
  std::optional<v1::OrderAdaptersRequest> TakeDue(WorkerId worker, absl::Time now);
  void Answered(WorkerId worker, bool succeeded, absl::Time now);

 private:
  struct Debtor {
    bool takes_orders = false;
    std::vector<std::string> unmarked;           // What it holds and does not know to be private.
    std::map<std::string, int64_t> carried_out;  // The stamps, by name.
    bool may_lack = true;
    bool is_asked = false;
    absl::Time due_at = absl::InfinitePast();
  };

  void MakePrivate(const std::string& name);
  void ReviewDebts();

  std::map<std::string, v1::AdapterOrder, std::less<>> latest_;
  AdapterNames ever_held_;
  AdapterNames listed_;
  AdapterNames private_;
  absl::flat_hash_map<WorkerId, Debtor> debtors_;
};

}  // namespace reprise
