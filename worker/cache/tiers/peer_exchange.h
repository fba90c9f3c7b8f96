#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "common/base/task_queue.h"
#include "common/cache/time_per_chunk.h"
#include "worker/cache/tiers/slot_transfers.h"

namespace reprise {

// Another worker that is said to hold the start of a prompt.
struct PeerPrefix {
  // Starts to fill `image` and returns. Calls `done` once, on any thread, within a few seconds.
  using Fetch = std::function<void(const ChunkKey& key, std::span<std::byte> image,
                                   std::function<void(Status)> done)>;
  Fetch fetch;
  int tokens = 0;
};

// A chunk's image. It takes one of the few slots for exports until the last pointer has gone.
using LentImage = std::shared_ptr<const std::span<const std::byte>>;
// Gets an image, or why there is none. Any thread may call it.
using ImageReader = std::function<void(StatusOr<LentImage>)>;

// Chunks on their way to or from other workers, through host slots. For one thread at a time.
class PeerExchange {
 public:
  // Begins to bring a chunk to the host if it is not there, and pins its slot. Null if that must
  // wait; NOT_FOUND if no tier has it.
  using Stage = std::function<StatusOr<HostTier::Pin>(const ChunkKey& key)>;

  // `window` bounds the fetches under way, and the slots that exports hold.
  PeerExchange(HostTier& host, int window) : host_(host), window_(window) {}

  // Starts to fetch a chunk that is not on the host. The slot will be filled or discarded. Null if
  // the fetch must wait.
  HostTier::Pin Fetch(const ChunkLabel& chunk, const PeerPrefix::Fetch& fetch);

  void Export(const ChunkKey& key, TenantTag tenant, ImageReader reader);
  // Answers the exports that are waiting with `reason`.
  void RefuseExports(const Status& reason);

  void Pump(const Stage& stage);
  bool idle() const { return waiting_.empty() && fetches_.size() + sends_.size() == 0; }

  const TimePerChunk& fetch_time() const { return fetch_time_; }
  void Reassess() { fetch_time_.Forget(); }
  int64_t fetch_errors() const { return fetch_errors_; }

 private:
  struct Order {
    ChunkKey key;
    TenantTag tenant;
    ImageReader reader;
    HostTier::Pin slot;
  };

  // Returns whether the order is dealt with.
  bool Serve(Order& order, const Stage& stage);

  HostTier& host_;
  const int window_;
  SlotTransfers fetches_;
  SlotTransfers sends_;
  std::deque<Order> waiting_;
  TimePerChunk fetch_time_;
  int64_t fetch_errors_ = 0;
  TaskQueue sender_{1};  // Beginning to send an image would hold up a step.
};

}  // namespace reprise
