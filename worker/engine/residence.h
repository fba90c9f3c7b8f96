#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/cache/pool/page_table.h"
#include "worker/cache/tiers/lower_tiers.h"
#include "worker/engine/engine_options.h"
#include "worker/engine/request.h"

namespace reprise {

// Where a sequence's rows live: its pages on the device, and the chunks that lower tiers are
// bringing into them. `tokens` are always all that the sequence knows.
class Residence {
 public:
  // `options`, `pool` and `tiers` outlive it. `tiers` may be null.
  Residence(const Request& request, const EngineOptions& options, PagePool& pool,
            LowerTiers* tiers);

  const PageTable& table() const { return table_; }
  PageTable& table() { return table_; }
  bool ever_resumed() const { return ever_resumed_; }

  // About how many available pages Open would take now.
  int PagesToOpen(std::span<const TokenId> tokens);
  // Takes pages for `tokens`, with the cached prefix in them or on its way, unless that would leave
  // the pool fewer than `spare_pages`. Returns how many rows are there already.
  std::optional<int> Open(const Request& request, std::span<const TokenId> tokens, int spare_pages);
  bool restoring() const { return restore_ != nullptr && !restore_->done(); }
  // Once it is open and not restoring: where each chunk below the sequence's offset came from.
  std::vector<Tier> Resume(std::span<const TokenId> tokens);
  void Close();

  // How many rows past a position its pages should cover, so that a page is free when it is needed.
  int rows_of_lead() const;
  // How many of `rows` rows from `first`, which its pages cover, can be written now: none in a page
  // that is still being emptied.
  int WritableRows(int first, int rows) const;

  // Offers the cache nothing more.
  void StopCaching();

 private:
  const CacheGrid& grid_;
  const PagePool& pool_;
  LowerTiers* const tiers_;
  PageTable table_;
  std::shared_ptr<Restore> restore_;
  int shared_rows_ = 0;  // Those that Open found on the device.
  bool ever_resumed_ = false;
};

}  // namespace reprise
