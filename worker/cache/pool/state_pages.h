#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/contract/state_plan.h"
#include "worker/cache/pool/page_pool.h"

namespace reprise {

// One sequence's pages of recurrent state. It gives them back when it is closed or destroyed. For a
// model with no such state it holds nothing. Boundaries count chunks, and positions tokens. `keys`
// are those of the sequence's chunks, from its first.
//
// Steps update the *running* state in place, which is never cached. A step that passes a boundary
// can also save the state there into *blank* pages. Once its rows are settled that is the *latest*
// state, which is held until a later one is, so that the sequence can leave it wherever it ends.
class StatePages {
 public:
  // `pool` and `grid` outlive it.
  StatePages(PagePool& pool, const CacheGrid& grid, const PageUser& user)
      : pool_(pool), grid_(grid), user_(user) {}
  StatePages(const StatePages&) = delete;
  StatePages& operator=(const StatePages&) = delete;
  ~StatePages() { Close(); }

  int tables() const { return grid_.states.tables; }
  int held() const;
  std::vector<int32_t> pages() const;

  // How many available pages it takes to open at `boundary`, with `blanks` blank states.
  int PagesToOpen(std::span<const ChunkKey> keys, int boundary, int blanks) const;
  // As in WindowPages. The second half returns the pages that the state at `boundary` lacks.
  void Share(std::span<const ChunkKey> keys, int boundary);
  std::vector<int32_t> TakeUnshared(int blanks);
  void Close();

  // Call it before each step, whose rows begin at `position`. It forgets states that were saved
  // past that, and tries to have `count` blanks. For the first it gives up the latest state, if
  // there is no other room.
  void Prepare(int position, int count);
  void DropBlanks();

  // The pages that the next step writes, and those that it writes if it passes a boundary.
  std::span<const int32_t> running() const { return running_; }
  std::span<const int32_t> blanks() const { return blanks_; }

  // Adds a run for a step that is sure of its rows up to position `last_sure`. It saves the states
  // at as many of the leading `boundaries` as there are blanks for.
  void Plan(int last_sure, std::span<const int> boundaries, StatePlan& plan);

  // The earliest state that was saved, at `boundary` or before, becomes the latest. Returns its
  // boundary, if there is one.
  std::optional<int> SettleNext(int boundary);
  // Offers the cache the latest state, if there is one.
  void PublishLatest(std::span<const ChunkKey> keys);

 private:
  static constexpr int32_t kUnshared = -1;

  struct Saved {
    int boundary = 0;
    std::vector<int32_t> pages;  // One in each table.
  };

  ChunkKey KeyOf(std::span<const ChunkKey> keys, int boundary, int index) const {
    return KeyInTable(keys[boundary - 1], grid_.tables() + index);
  }
  void Take(int count, std::vector<int32_t>& pages);
  void Release(std::vector<int32_t>& pages);

  PagePool& pool_;
  const CacheGrid& grid_;
  const PageUser user_;
  std::vector<int32_t> running_;  // The state, and then the recent rows.
  int position_ = 0;              // Of the running state.
  bool started_ = false;          // Until then, the latest state stands in for the running one.
  Saved latest_;                  // It has no pages if there is none.
  std::vector<Saved> unsettled_;  // By rising boundary.
  std::vector<int32_t> blanks_;   // One state after another.
};

}  // namespace reprise
