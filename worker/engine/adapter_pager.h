#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "worker/engine/sequence.h"

namespace reprise {

// Brings adapters from the host into the runner's memory for them, as running sequences need them.
//
// Where that cannot hold all that are needed, they take turns, in the order in which they began to
// wait. A sequence keeps its pages while its adapter is away, so a turn costs only a copy.
class AdapterPager {
 public:
  // An adapter that is needed stays for at least this many calls of Place.
  static constexpr int kTurn = 256;
  // The most that one call copies to each rank, which bounds how long it holds up the next step.
  static constexpr int64_t kPieceBytes = 16 << 20;

  // `runner` outlives this, and has `bytes` for adapters.
  AdapterPager(Runner& runner, int64_t bytes) : runner_(runner), bytes_(bytes) {}

  // Copies, and tells each sequence where its adapter lies. Call it just before a step is planned,
  // once all earlier ones are launched. Each of the adapters fits the memory alone.
  Status Place(std::span<Sequence* const> sequences);

 private:
  struct Resident {
    int64_t offset = 0;
    int64_t bytes = 0;
    int64_t copied = 0;
    int64_t ready_at = 0;  // These two count calls.
    int64_t needed_at = 0;

    bool is_ready() const { return copied == bytes; }
  };

  void NoteNeeds(std::span<Sequence* const> sequences);
  Status CopyAwaited();
  // Evicts what it must. Empty if it would have to cut an adapter's turn short.
  std::optional<int64_t> MakeRoom(int64_t bytes);

  Runner& runner_;
  const int64_t bytes_;
  int64_t now_ = 0;
  std::map<std::string, Resident> residents_;           // By hash.
  std::deque<std::shared_ptr<const Adapter>> awaited_;  // Only the first may be partly copied.
};

}  // namespace reprise
