#include "worker/engine/adapter_pager.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

namespace reprise {
namespace {

// The first offset with `bytes` free after it. `taken` has each run's end by its start.
std::optional<int64_t> FirstGap(const std::map<int64_t, int64_t>& taken, int64_t bytes) {
  for (int64_t free_from = 0; const auto& [start, end] : taken) {
    if (start - free_from >= bytes) return free_from;
    free_from = end;
  }
  return std::nullopt;
}

}  // namespace

Status AdapterPager::Place(std::span<Sequence* const> sequences) {
  if (bytes_ == 0) return OkStatus();
  ++now_;
  const Needs needs = NoteNeeds(sequences);
  for (int64_t budget = kPieceBytes; budget > 0;) {
    const Adapter* adapter = NextToCopy(needs);
    if (adapter == nullptr) break;
    Resident& resident = residents_.at(adapter->hash);
    const int64_t size = std::min(budget, resident.bytes - resident.copied);
    std::vector<std::span<const std::byte>> pieces;
    pieces.reserve(adapter->images.size());
    for (const std::vector<std::byte>& image : adapter->images) {
      pieces.push_back(std::span(image).subspan(resident.copied, size));
    }
    RETURN_IF_ERROR(runner_.WriteAdapters(resident.offset + resident.copied, pieces));
    budget -= size;
    resident.copied += size;
    resident.turn_began_at = now_;
  }
  for (Sequence* sequence : sequences) {
    const Adapter* adapter = sequence->request().adapter.get();
    if (adapter == nullptr) continue;
    const auto found = residents_.find(adapter->hash);
    sequence->PlaceAdapter(found != residents_.end() && found->second.is_ready()
                               ? static_cast<int32_t>(found->second.offset / kAdapterAlignment)
                               : kNoAdapter);
  }
  return OkStatus();
}

AdapterPager::Needs AdapterPager::NoteNeeds(std::span<Sequence* const> sequences) {
  Needs needs;
  for (const Sequence* sequence : sequences) {
    const std::shared_ptr<const Adapter>& adapter = sequence->request().adapter;
    if (adapter == nullptr || !sequence->holds_pages()) continue;
    Need& need = needs[adapter->hash];
    if (!sequence->request().gives_way() && TurnsOf(sequence->owner()) < TurnsOf(need.owner)) {
      need.owner = sequence->owner();
    }
    if (std::exchange(need.adapter, adapter.get()) != nullptr) continue;
    if (const auto found = residents_.find(adapter->hash); found != residents_.end()) {
      found->second.needed_at = now_;
    } else if (std::ranges::find(awaited_, adapter->hash, &Adapter::hash) == awaited_.end()) {
      awaited_.push_back(adapter);
    }
  }
  std::erase_if(awaited_, [&](const auto& adapter) { return !needs.contains(adapter->hash); });
  return needs;
}

const Adapter* AdapterPager::NextToCopy(const Needs& needs) {
  const Adapter* begun = nullptr;
  for (const auto& [hash, need] : needs) {
    const auto found = residents_.find(hash);
    if (found == residents_.end() || found->second.is_ready()) continue;
    if (need.owner) return need.adapter;
    begun = need.adapter;
  }
  if (awaited_.empty()) return begun;
  const auto next = std::ranges::min_element(
      awaited_, {}, [&](const auto& adapter) { return TurnsOf(needs.at(adapter->hash).owner); });
  const Need& need = needs.at((*next)->hash);
  if (need.owner) {
    RenewTurns(*need.owner, needs);
  } else if (begun != nullptr) {
    return begun;
  }
  const std::optional<int64_t> offset = FindRoom(need, needs);
  if (!offset) return nullptr;
  if (need.owner) ChargeFirstTurn(*need.owner);
  awaited_.erase(next);
  MoveIn(*need.adapter, *offset, needs);
  return need.adapter;
}

void AdapterPager::RenewTurns(const Owner& waiting, const Needs& needs) {
  for (const auto& [hash, need] : needs) {
    const auto found = residents_.find(hash);
    if (!need.owner || found == residents_.end() || IsInTurn(found->second)) continue;
    if (TurnsOf(need.owner) >= TurnsOf(waiting)) continue;
    found->second.turn_began_at = now_;
    turns_[need.owner->tenant] += 1.0 / need.owner->weight;
  }
}

void AdapterPager::ChargeFirstTurn(const Owner& owner) {
  const double own = TurnsOf(owner);
  for (auto& [tenant, turns] : turns_) turns -= own;
  std::erase_if(turns_, [](const auto& entry) { return entry.second <= 0; });
  turns_[owner.tenant] = 1.0 / owner.weight;
}

double AdapterPager::TurnsOf(const std::optional<Owner>& owner) const {
  if (!owner) return std::numeric_limits<double>::infinity();
  const auto found = turns_.find(owner->tenant);
  return found == turns_.end() ? 0 : found->second;
}

std::optional<int64_t> AdapterPager::FindRoom(const Need& need, const Needs& needs) const {
  const int64_t bytes = need.adapter->bytes();
  std::map<int64_t, int64_t> taken = {{bytes_, bytes_}};
  // In the order in which they go: the longest unneeded, then the tenant's with the most turns.
  std::vector<std::tuple<int64_t, double, int64_t, int64_t>> may_go;
  for (const auto& [hash, resident] : residents_) {
    taken[resident.offset] = resident.offset + resident.bytes;
    const auto other = needs.find(hash);
    const bool is_needed = other != needs.end();
    const std::optional<Owner> holder = is_needed ? other->second.owner : std::nullopt;
    if (is_needed && (!need.owner || (holder && IsInTurn(resident)))) continue;
    may_go.emplace_back(resident.needed_at, -TurnsOf(holder), resident.turn_began_at,
                        resident.offset);
  }
  std::ranges::sort(may_go);
  std::optional<int64_t> offset = FirstGap(taken, bytes);
  for (const auto& [needed_at, turns, turn_began_at, start] : may_go) {
    if (offset) break;
    taken.erase(start);
    offset = FirstGap(taken, bytes);
  }
  return offset;
}

void AdapterPager::MoveIn(const Adapter& adapter, int64_t offset, const Needs& needs) {
  const int64_t bytes = adapter.bytes();
  int64_t taken_bytes = bytes;
  int displaced = 0;
  std::erase_if(residents_, [&](const auto& entry) {
    const auto& [hash, resident] = entry;
    if (resident.offset >= offset + bytes || offset >= resident.offset + resident.bytes) {
      taken_bytes += resident.bytes;
      return false;
    }
    const auto need = needs.find(hash);
    displaced += need != needs.end() && need->second.owner.has_value();
    return true;
  });
  residents_[adapter.hash] = {.offset = offset, .bytes = bytes, .needed_at = now_};
  if (adapter.meter == nullptr) return;
  adapter.meter->resident = std::ssize(residents_);
  adapter.meter->resident_bytes = taken_bytes;
  adapter.meter->displacements += displaced;
  ++adapter.meter->page_ins;
}

}  // namespace reprise
