#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "worker/engine/sequence.h"

namespace reprise {

// Brings adapters from the host into the runner's memory for them, as running sequences need them.
//
// Where that cannot hold all that are needed, they take turns. Tenants get turns in proportion to
// their weights, and one tenant's adapters go in the order in which they began to wait. A sequence
// keeps its pages while its adapter is away, so a turn costs only a copy. Sequences that give way
// get no turns: their adapters take room that nothing needs, and lose it at once.
class AdapterPager {
 public:
  // An adapter that a tenant needs stays for at least this many calls of Place.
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
    int64_t turn_began_at = 0;  // These two count calls.
    int64_t needed_at = 0;

    bool is_ready() const { return copied == bytes; }
  };
  struct Need {
    const Adapter* adapter = nullptr;
    // Of the tenants that need it, the one with the fewest turns. Empty if all its sequences give
    // way.
    std::optional<Owner> owner;
  };
  using Needs = std::map<std::string_view, Need>;  // By hash, for one call.

  Needs NoteNeeds(std::span<Sequence* const> sequences);
  // One that has its room, and is not ready. Null if there is none, and no more can have room.
  const Adapter* NextToCopy(const Needs& needs);
  // Gives another turn to each adapter that has had its own, if its tenant is behind `waiting`.
  void RenewTurns(const Owner& waiting, const Needs& needs);
  void ChargeFirstTurn(const Owner& owner);
  // Empty if it would have to evict an adapter with a better right to the room.
  std::optional<int64_t> FindRoom(const Need& need, const Needs& needs) const;
  // Gives the adapter that room, which those that lie there lose.
  void MoveIn(const Adapter& adapter, int64_t offset, const Needs& needs);
  // Infinite for no tenant, who thus comes last.
  double TurnsOf(const std::optional<Owner>& owner) const;
  bool IsInTurn(const Resident& resident) const { return now_ - resident.turn_began_at < kTurn; }

  Runner& runner_;
  const int64_t bytes_;
  int64_t now_ = 0;
  std::map<std::string, Resident, std::less<>> residents_;  // By hash.
  std::deque<std::shared_ptr<const Adapter>> awaited_;      // Needed, and without room.
  // Turns over weight, beyond those of the tenant that last got room. So none can be saved up.
  std::map<TenantTag, double> turns_;
};

}  // namespace reprise
