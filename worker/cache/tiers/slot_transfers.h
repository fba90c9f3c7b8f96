#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "worker/cache/tiers/host_tier.h"

namespace reprise {

// Host slots that other threads are reading or filling. Each stays pinned until it is collected.
// For one thread at a time. Destroying it waits for them all to end.
class SlotTransfers {
 public:
  // Another thread may use `chunk`, `image` and End, and nothing once it has called End.
  struct Transfer {
    void End(Status result) {
      status = std::move(result);
      time = absl::Now() - began;
      ended = true;
    }

    const ChunkLabel chunk;
    const std::span<std::byte> image;
    const HostTier::Pin slot;
    const absl::Time began = absl::Now();
    Status status;
    absl::Duration time;
    std::atomic<bool> ended = false;
  };

  ~SlotTransfers() {
    for (const Transfer& transfer : transfers_) {
      while (!transfer.ended) absl::SleepFor(absl::Milliseconds(1));
    }
  }

  int size() const { return transfers_.size(); }

  Transfer& Begin(HostTier::Pin slot) {
    const HostTier::Slot& held = *slot;
    return transfers_.emplace_back(*held.chunk, held.image, std::move(slot));
  }

  // Hands over, and then unpins, those that have ended.
  void Collect(const std::function<void(const Transfer&)>& on_end) {
    transfers_.remove_if([&](const Transfer& transfer) {
      const bool ended = transfer.ended;
      if (ended) on_end(transfer);
      return ended;
    });
  }

 private:
  std::list<Transfer> transfers_;
};

}  // namespace reprise
