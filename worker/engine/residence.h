#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/cache/pool/page_table.h"
#include "worker/cache/pool/state_pages.h"
#include "worker/cache/pool/window_pages.h"
#include "worker/cache/tiers/lower_tiers.h"
#include "worker/engine/engine_options.h"
#include "worker/engine/kept_boundaries.h"
#include "worker/engine/request.h"

namespace reprise {

// Where a sequence's rows and states live: its pages on the device, and the chunks that lower tiers
// are bringing into them. `tokens` are all that the sequence knows, and `canonical` are the leading
// ones whose rows are written and may be cached.
class Residence {
 public:
  // `options`, `pool` and `tiers` outlive it. `tiers` may be null.
  Residence(const Request& request, int prompt_length, const EngineOptions& options, PagePool& pool,
            LowerTiers* tiers);

  const PageTable& table() const { return table_; }
  const WindowPages& windows() const { return windows_; }
  const StatePages& states() const { return states_; }
  int held_pages() const {
    return std::ssize(table_.pages()) + std::ssize(windows_.pages()) + states_.held();
  }
  bool ever_resumed() const { return ever_resumed_; }

  // From now on it resumes at or below this position, whose row must be computed.
  void LimitResume(int position) { resume_limit_ = position; }
  // How much of `tokens` could be resumed from the device now: a multiple of the chunk size.
  int CachedPrefix(std::span<const TokenId> tokens);
  // Whether `other` is about to cache what would let this sequence resume further, within its first
  // `length` tokens.
  bool GainsByWaitingFor(const Residence& other, int length) const;

  // About how many available pages Open would take now.
  int PagesToOpen(std::span<const TokenId> tokens);
  // Takes pages for `tokens`, with the cached prefix in them or on its way, unless that would leave
  // the pool fewer than `spare_pages`. Returns how many rows are there already.
  std::optional<int> Open(const Request& request, std::span<const TokenId> tokens, int spare_pages);
  bool restoring() const { return restore_ != nullptr && !restore_->done(); }
  // Once it is open and not restoring: where each chunk below the sequence's offset came from.
  // Empty if it needed all of a restore and got less. Then it must be closed, and will open lower
  // down.
  std::optional<std::vector<Tier>> Resume(std::span<const TokenId> tokens);
  void Close();

  bool Covers(int length) const;
  // Grows to hold `length` tokens, or does nothing and returns false.
  bool Cover(int length);
  // The first chunk that the window tables need, once `settled` rows are.
  int FirstChunkNeeded(int settled) const;
  // Gives back the window pages before that, and takes what it can for the next steps of a prefill
  // of `length` tokens.
  void Slide(int settled, int length);

  // Before each step that may run rows from `first` on, of a sequence of `length` known tokens:
  // takes what pages it can for the states that are soon to be saved.
  void PrepareStates(int first, int length);
  // Adds the states of a step of `rows` rows from `first`, and `drafts` more.
  void PlanStates(int first, int rows, int drafts, int length, StatePlan& plan);

  // How many rows past a position its pages should cover, so that a page is free when it is needed.
  int rows_of_lead() const;
  // How many of `rows` rows from `first`, which its first table covers, can be written now: none
  // past its window pages, and none in a page that is still being emptied.
  int WritableRows(int first, int rows) const;

  // Offers the cache the full chunks, with the windows and states of the boundaries that it keeps.
  void Publish(std::span<const TokenId> canonical);
  // Makes the place at which the sequence stops resumable.
  void PublishEnd(std::span<const TokenId> canonical);
  // Offers the cache nothing more.
  void StopCaching();

 private:
  // Where to resume, and from what. Positions count chunks.
  struct Resumption {
    int matched = 0;  // How far it could, if rows in the first table were enough.
    int boundary = 0;
    int shared = 0;  // The first table's chunks before this are on the device.
    // What lower tiers must bring: pages of the window and of the state, and then the first table's
    // chunks.
    std::vector<ChunkKey> keys;
    std::vector<Tier> sources;
    std::vector<int> tables;  // Of all but those chunks.
  };

  int ResumableOnDevice(int boundary) const;
  Resumption FindResumption(const Request& request, std::span<const TokenId> tokens);
  // How far the window tables cover a prefill of `length` tokens, from the chunk `first` on.
  int WindowEnd(int first, int length) const;
  int PagesToOpen(int shared, int boundary, int length) const;
  // The boundaries past position `first` and up to `end` whose states it would save, the most
  // useful first.
  std::vector<int> BoundariesToSave(int first, int end, int length) const;
  int BlanksToOpen(int boundary, int length) const;
  void SettleStates(std::span<const TokenId> canonical);
  bool IsBusy(int chunk) const;
  bool AnyIsBusy(std::span<const int32_t> pages) const;

  const EngineOptions& options_;
  const CacheGrid& grid_;
  const PagePool& pool_;
  LowerTiers* const tiers_;
  PageTable table_;
  WindowPages windows_;  // These two are given back before `table_`, and so evicted before it.
  StatePages states_;
  KeptBoundaries kept_;
  std::shared_ptr<Restore> restore_;
  Resumption resumption_;  // Of the last Open.
  int published_ = 0;      // The chunks whose window pages have been offered or passed over.
  int failed_restores_ = 0;
  int resume_limit_ = std::numeric_limits<int>::max();
  bool ever_resumed_ = false;
};

}  // namespace reprise
